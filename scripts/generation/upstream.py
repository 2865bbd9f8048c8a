"""Reads an upstream OpenAPI document from a path or a URL."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import yaml

from .errors import GenerationError


@dataclass(frozen=True, slots=True)
class Upstream:
    """A document, and what is recorded about it."""

    document: dict[str, Any]
    source: str
    version: str
    sha256: str


class _Loader(yaml.CSafeLoader):
    """OpenAPI is YAML 1.2, in which `off` and `2026-05-13` are strings."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
_Loader.add_constructor(
    "tag:yaml.org,2002:bool",
    lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value),
)


def read(location: str) -> Upstream:
    """Fetch and parse a JSON or YAML document."""
    source, data = _download(location) if re.match("https?://", location) else _open(location)
    try:
        document = _parse(data)
        version = str(document["info"]["version"])
        if not isinstance(document["components"]["schemas"], dict):
            raise TypeError
    except yaml.YAMLError as error:
        raise GenerationError(f"{source} is neither JSON nor YAML: {error}") from error
    except (KeyError, TypeError) as error:
        raise GenerationError(
            f"{source} is not an OpenAPI 3 document: it needs info.version and components.schemas"
        ) from error
    return Upstream(document, source, version, hashlib.sha256(data).hexdigest())


def _open(location: str) -> tuple[str, bytes]:
    path = Path(location).expanduser()
    try:
        return path.name, path.read_bytes()
    except OSError as error:
        raise GenerationError(f"cannot read {location}: {error.strerror}") from error


def _download(location: str) -> tuple[str, bytes]:
    # The source is committed, so credentials in the URL are left out of it.
    source = re.sub(r"(?<=://)[^/]*@|[?#].*", "", location)
    try:
        response = httpx.get(location, follow_redirects=True, timeout=60)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise GenerationError(f"cannot download {source}: {error}") from error
    if not response.is_success:
        raise GenerationError(f"cannot download {source}: HTTP {response.status_code}")
    return source, response.content


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        # The round trip makes keys such as 200 strings, as they are in JSON.
        return json.loads(json.dumps(yaml.load(data, _Loader)))
