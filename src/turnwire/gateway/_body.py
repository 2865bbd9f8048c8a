"""A request's bytes, held to the limits before any object is made of them."""

from __future__ import annotations

import asyncio
import io
import sys
import zlib
from collections.abc import AsyncIterable, Mapping

from turnwire._endpoints.from_wire import WireFault
from turnwire._transport.body import nests_deeper
from turnwire.gateway._failure import Failure
from turnwire.gateway._settings import Settings

_VALUES_PER_ITEM = 20
_ENCODINGS = ("identity", "gzip", "x-gzip", "zstd")


async def read_body(
    headers: Mapping[str, str], stream: AsyncIterable[bytes], settings: Settings
) -> bytes:
    limit = settings["max_body_bytes"]
    encoding = headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in _ENCODINGS:
        message = "Send the request as gzip, as zstd or without compression."
        failure = Failure(415, "unsupported_encoding", message)
        failure.headers["accept-encoding"] = "gzip, zstd"
        raise failure
    declared = headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large(limit)
    chunks, size = [], 0
    async for chunk in stream:
        if (size := size + len(chunk)) > limit:
            raise too_large(limit)
        chunks.append(chunk)
    body = b"".join(chunks)
    if encoding != "identity":
        body = await asyncio.to_thread(_unpack, body, encoding, limit)
    check_limits(body, settings)
    return body


def check_limits(body: bytes, settings: Settings) -> None:
    """Refuse what would be costly to decode."""
    if len(body) > settings["max_body_bytes"]:
        raise too_large(settings["max_body_bytes"])
    most, max_depth = settings["max_items"] * _VALUES_PER_ITEM, settings["max_depth"]
    if len(body) > most and _holds_more_values(body, most):
        raise WireFault(None, f"The request holds more than {most} JSON values.", "too_many_items")
    if nests_deeper(body, max_depth):
        raise WireFault(None, f"The request is nested more than {max_depth} deep.", "too_deep")


def _unpack(data: bytes, encoding: str, limit: int) -> bytes:
    """Stop soon after the limit, however much more there is."""
    import gzip

    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    packed, body = io.BytesIO(data), bytearray()
    try:
        with zstd.ZstdFile(packed) if encoding == "zstd" else gzip.GzipFile(fileobj=packed) as file:
            while len(body) <= limit and (piece := file.read(256 * 1024)):
                body += piece
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        message = f"The body is not whole and valid {encoding}, which content-encoding says it is."
        raise WireFault(None, message, "invalid_encoding") from None
    return bytes(body)


def _holds_more_values(body: bytes, most: int) -> bool:
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 2 * most:
        return True
    return sum(outside.count(b",") for outside in unescaped.split(b'"')[::2]) > most


def too_large(limit: int) -> Failure:
    message = f"The request is over the limit of {limit} bytes. Send less history or smaller files."
    return Failure(413, "request_too_large", message)
