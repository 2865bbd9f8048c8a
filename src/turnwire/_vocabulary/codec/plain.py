"""Values as plain JSON for other programs, without what only a model's server may see."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from enum import Enum

from msgspec import Struct

from turnwire._vocabulary.parts import OpaqueItem, Part
from turnwire._vocabulary.reply import Reply

_SECRET = re.compile("encrypted|signature")


def plain(value: object) -> object:
    if isinstance(value, Reply):
        fields = ("text", "stop_reason", "endpoint", "model", "usage", "notices", "request_id")
        return {"parts": plain(value.message.parts)} | _fields(value, fields)
    if isinstance(value, Struct):
        return {"type": type_name(value)} | _fields(value, value.__struct_fields__)
    if is_dataclass(value):
        hidden = ("origin", "items", "item") if not isinstance(value, OpaqueItem) else ("origin",)
        names = [field.name for field in dataclass_fields(value) if field.name not in hidden]
        found = _fields(value, names)
        return found | {"part": type_name(value)} if isinstance(value, Part) else found
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.value if isinstance(value, Enum) else without_secrets(value)


def without_secrets(value: object) -> object:
    """Return wire JSON without its ciphertexts and signatures."""
    if isinstance(value, list):
        return list(map(without_secrets, value))
    if not isinstance(value, Mapping):
        return value
    is_sealed = "encrypted" in str(value.get("type"))
    return {
        key: without_secrets(entry)
        for key, entry in value.items()
        if not (_SECRET.search(key) or (is_sealed and key == "data"))
    }


def type_name(value: object) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", type(value).__name__).lower()


def _fields(value: object, names: Iterable[str]) -> dict[str, object]:
    return {name: plain(getattr(value, name)) for name in names}
