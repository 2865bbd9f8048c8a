"""What clients may have the backend reach: URLs, attachments, hosted tools and upstream ids."""

from __future__ import annotations

import base64
import re
from typing import Literal
from urllib.parse import unquote_to_bytes

from turnwire._vocabulary import media_types
from turnwire._vocabulary.attachments import attach
from turnwire._vocabulary.errors import ConfigError, ConversionError
from turnwire._vocabulary.parts import Document, Image, Pdf
from turnwire.gateway._failure import invalid
from turnwire.gateway._settings import Settings

_HOST = r"(?P<host>[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
# Narrower than any URL parser, so that the model server's cannot find another host in it.
_URL = re.compile(rf"(?P<scheme>https?)://{_HOST}(?:[/?#][^\x00-\x20\x7f\\]*)?", re.I | re.A)
_PORTS = {"http": "80", "https": "443"}
_ID_KEYS = frozenset(
    {
        "file_id",
        "file_ids",
        "vector_store_ids",
        "container",
        "container_id",
        "skill_id",
        "tunnel_id",
    }
)
_MOST_ESCAPES = 100_000  # decoding takes about 250 bytes of memory for each
_URL_KEYS = frozenset({"server_url", "image_url", "file_url"})


class Policy:
    def __init__(self, settings: Settings, *, takes_images: bool, takes_files: bool) -> None:
        self.hosted_tools = frozenset(settings["allow_hosted_tools"])
        self._allows_ids = settings["allow_upstream_ids"]
        self._takes = {"images": takes_images, "files": takes_files}
        self._hosts = frozenset(host.strip().lower() for host in settings["allow_hosts"])
        for host in self._hosts:
            if not re.fullmatch(_HOST, host):
                raise ConfigError(
                    f"{host!r} cannot be an allowed host. Write a name such as cdn.example.com, "
                    "with :port if it is not the usual one."
                )

    def image(
        self, url: str, detail: Literal["auto", "low", "high", "original"] | None, at: str
    ) -> Image:
        self.check_taken("images", at)
        self._check_url(url, at)
        if url.startswith("data:image/jpg;"):  # a common misspelling
            url = url.replace("jpg", "jpeg", 1)
        if media_types.of_data_url(url) not in (None, *media_types.IMAGE_TYPES):
            raise invalid(at, f"{at} is not a PNG, JPEG, GIF or WebP image.", "invalid_image")
        return Image(url, detail=detail)

    def file_at(self, url: str, name: str | None, at: str) -> Image | Pdf | Document:
        if media_types.of_data_url(url) is not None:
            return self.file(url, name, at)
        self.check_taken("files", at)
        self._check_url(url, at)
        return Pdf(url, name=name)

    def file(self, data: str, name: str | None, at: str) -> Image | Pdf | Document:
        """Read a `data:` URL, or bare base64."""
        self.check_taken("files", at)
        kind = media_types.of_data_url(data)
        if kind == media_types.PDF_TYPE:
            return Pdf(data, name=name)
        header, _, payload = data.partition(",") if kind is not None else (";base64", "", data)
        if payload.count("%") > _MOST_ESCAPES:
            message = f"{at} has over {_MOST_ESCAPES} percent escapes. Send it as base64."
            raise invalid(at, message, "invalid_file")
        try:
            content = unquote_to_bytes(payload)
            if header.lower().endswith(";base64"):
                content = base64.b64decode(b"".join(content.split()), validate=True)
            is_vague = kind in (None, "", "application/octet-stream")
            part = attach(content, name=name and name[:255], media_type=None if is_vague else kind)
        except ConversionError as error:
            raise invalid(at, str(error), "invalid_file") from None
        except ValueError:
            raise invalid(at, f"{at} is neither a data: URL nor base64.", "invalid_file") from None
        if isinstance(part, Image):
            self.check_taken("images", at)
        return part

    def check_taken(self, kind: Literal["images", "files"], at: str) -> None:
        if not self._takes[kind]:
            message = f"This agent takes no {kind}. Remove {at}, and send text."
            raise invalid(at, message, "unsupported_content")

    def check_upstream_id(self, at: str) -> None:
        if not self._allows_ids:
            message = f"{at} names something by id, and this gateway takes no ids. Send it inline."
            raise invalid(at, message, "id_not_allowed")

    def check_raw(self, value: object, at: str, *, is_sent: bool) -> None:
        """Search a hosted tool or item for ids, and for URLs if it is to be sent as it is."""
        if isinstance(value, list):
            for position, entry in enumerate(value):
                self.check_raw(entry, f"{at}[{position}]", is_sent=is_sent)
        elif isinstance(value, dict):
            for key, entry in value.items():
                where = f"{at}.{key[:64]}"
                if key in _ID_KEYS and entry and not isinstance(entry, dict):
                    self.check_upstream_id(where)
                elif key in _URL_KEYS and is_sent and entry is not None:
                    self._check_url(str(entry), where)
                elif key == "tools" and is_sent and isinstance(entry, list):
                    self._check_nested_tools(entry, where)
                self.check_raw(entry, where, is_sent=is_sent)

    def _check_nested_tools(self, tools: list[object], at: str) -> None:
        """Some items load further tools, which must be allowed like those of the request."""
        allowed = (None, "function", "custom", "namespace", *self.hosted_tools)
        for position, tool in enumerate(tools):
            if isinstance(tool, dict) and tool.get("type") not in allowed:
                where = f"{at}[{position}]"
                raise invalid(where, f"{where} is a hosted tool that this gateway does not allow.")

    def _check_url(self, url: str, at: str) -> None:
        if media_types.of_data_url(url) is not None:
            return
        if found := _URL.fullmatch(url):
            host, usual = found["host"].lower(), _PORTS[found["scheme"].lower()]
            port = found["port"] or usual
            if f"{host}:{port}" in self._hosts or (port == usual and host in self._hosts):
                return
        message = f"The URL in {at} is not at a host that this gateway allows. Send a data: URL."
        raise invalid(at, message, "url_not_allowed")
