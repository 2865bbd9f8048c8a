"""Reading a client's JSON into wire types, with an error that names the field at fault."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from turnwire._transport.body import nests_deeper
from turnwire._vocabulary.codec.json_text import mend_surrogates
from turnwire.gateway._failure import Failure, invalid, missing

T = TypeVar("T")

_VALUES_PER_ITEM = 20
_FAULT = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$([^`]*)`)?", re.DOTALL)
_MISSING = re.compile(r"Object missing required field `(\w+)`")


class Tags(Struct):
    type: str | None = None
    role: str | None = None


def check_shape(body: bytes, max_depth: int, max_items: int) -> None:
    """Refuse what would be costly to decode, before any object is made of it."""
    most = max_items * _VALUES_PER_ITEM
    if len(body) > most and _holds_more_values(body, most):
        raise invalid(None, f"The request holds more than {most} JSON values.", "too_many_items")
    if nests_deeper(body, max_depth):
        raise invalid(None, f"The request is nested more than {max_depth} deep.", "too_deep")


def decode(data: bytes | Raw, wire_type: type[T], at: str = "") -> T:
    read = cast("Callable[[bytes | Raw], T]", _decoder(cast("Hashable", wire_type)))
    try:
        try:
            return read(data)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError):
            # Clients that cut text by UTF-16 units send half an emoji, which msgspec refuses.
            text = json.dumps(json.loads(bytes(data)), ensure_ascii=False, allow_nan=False)
            return read(mend_surrogates(text).encode())
    except msgspec.ValidationError as error:
        raise _fault(str(error), at) from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        message = f"The request is not valid JSON: {str(error)[:200]}."
        raise invalid(at or None, message, "invalid_json") from None


def member(data: Raw, table: Mapping[str, type[T]], at: str, default: str = "") -> T:
    """Decode one member of a union, by its `type`."""
    tag = decode(data, Tags, at).type or default
    if tag not in table:
        raise unknown_tag(at, "type", tag, table)
    return decode(data, table[tag], at)


def unknown_tag(at: str, key: str, tag: str | None, table: Mapping[str, object]) -> Failure:
    if not tag:
        return missing(f"{at}.{key}")
    message = f"{at} cannot have the {key} {tag[:64]!r}. Use one of: {', '.join(table)}."
    return invalid(at if key == "type" else f"{at}.{key}", message)


def each(entries: Sequence[T] | None, at: str, limit: int) -> Iterator[tuple[T, str]]:
    """Yield a list's entries, each with its path."""
    if entries and len(entries) > limit:
        message = f"{at} has {len(entries)} entries, and the limit is {limit}."
        raise invalid(at, message, "too_many_items")
    return ((entry, f"{at}[{position}]") for position, entry in enumerate(entries or ()))


def is_given(data: Raw) -> bool:
    return bool(data) and data != Raw(b"null")


def _holds_more_values(body: bytes, most: int) -> bool:
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 2 * most:
        return True
    return sum(outside.count(b",") for outside in unescaped.split(b'"')[::2]) > most


def _fault(text: str, at: str) -> Failure:
    parsed = _FAULT.fullmatch(text)
    assert parsed is not None
    param = (at + (parsed[2] or "").partition("[...]")[0]).lstrip(".")
    if absent := _MISSING.fullmatch(parsed[1]):
        return missing(f"{param}.{absent[1]}".lstrip("."))
    return invalid(param or None, f"{param or 'The request'} is not valid: {parsed[1][:200]}.")


@cache
def _decoder(wire_type: Hashable) -> Callable[[bytes | Raw], object]:
    return msgspec.json.Decoder(wire_type).decode
