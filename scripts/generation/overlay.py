"""Applies our corrections and vendor fields to a contract. docs/regenerating.md has the format."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from .apis import Side
from .errors import GenerationError
from .naming import name_children, name_inline, pascal
from .normalise import normal_form
from .schema import (
    Schema,
    Schemas,
    classes,
    leaves,
    members,
    ref,
    references,
    resolve,
    tags,
    values,
)


class Overlay(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """One change, with its reason."""

    name: str
    reason: str
    sides: list[Side]
    define: dict[str, dict[str, Any]] = {}
    partial: dict[str, str] = {}
    schemas: list[str] = []
    if_present: bool = False
    add: dict[str, dict[str, Any]] = {}
    retype: dict[str, dict[str, Any]] = {}
    optional: list[str] = []
    raw: list[str] = []
    members: list[str] = []
    values: list[str] = []


def load(path: Path) -> list[Overlay]:
    """Read a file of overlays."""
    try:
        return msgspec.yaml.decode(path.read_bytes(), type=list[Overlay])
    except msgspec.DecodeError as error:
        raise GenerationError(f"{path} is not a list of overlays: {error}") from error


def apply(path: Path, side: Side, contract: Schemas) -> tuple[Schemas, list[str], list[str]]:
    """Return a side's schemas with the overlays applied, the names defined, and what retired.

    Where upstream already has what an overlay adds, upstream's holds.
    """
    schemas = copy.deepcopy(contract)
    defined: list[str] = []
    retired: list[str] = []
    for overlay in load(path):
        if side not in overlay.sides:
            continue
        try:
            needless = [*_define(overlay, schemas)]
            for name in overlay.schemas:
                if overlay.if_present and name not in schemas:
                    needless.append(f"there is no schema {name}")
                    continue
                needless += _change_fields(overlay, name, schemas)
                needless += _widen(overlay, name, schemas)
        except GenerationError as error:
            raise GenerationError(
                f'the overlay "{overlay.name}" no longer applies: {error}. '
                f"Correct or remove it in {path}"
            ) from error
        defined += [*overlay.define, *overlay.partial]
        retired += [f'"{overlay.name}": {reason}' for reason in needless]
    return schemas, defined, retired


def _find(place: str, schemas: Schemas) -> Schema:
    """Find `Name`, or `Name.field`."""
    name, _, key = place.partition(".")
    if name not in schemas:
        raise GenerationError(f"there is no schema {name}")
    schema = schemas[resolve(name, schemas)]
    if key and key not in schema.get("properties", ()):
        raise GenerationError(f"{name} has no field {key}")
    return schema["properties"][key] if key else schema


def _normal(written: Schema, schemas: Schemas) -> Schema:
    for name in references(written):
        _find(name, schemas)
    return normal_form(written, schemas)


def _define(overlay: Overlay, schemas: Schemas) -> Iterator[str]:
    for name in (*overlay.define, *overlay.partial):
        if name in schemas:
            yield f"the schema {name} exists"
        elif name in overlay.partial:
            schemas[name] = copy.deepcopy(_find(overlay.partial[name], schemas)) | {"required": []}
        else:
            # First, so that no inline part takes the name.
            schemas[name] = _normal(overlay.define[name], schemas)
            schemas[name] = name_children(schemas[name], name, schemas)


def _change_fields(overlay: Overlay, name: str, schemas: Schemas) -> Iterator[str]:
    schema = _find(name, schemas)
    if not (overlay.add or overlay.retype or overlay.optional or overlay.raw):
        return
    if "properties" not in schema:
        raise GenerationError(f"{name} is not an object")
    fields = schema["properties"]
    for key in (*overlay.retype, *overlay.optional, *overlay.raw):
        if key not in fields and key not in overlay.add:
            raise GenerationError(f"{name} has no field {key}")
    for key, written in (overlay.add | overlay.retype).items():
        wanted = _normal(written, schemas)
        if key in fields and (key in overlay.add or fields[key] == wanted):
            yield f"{name} has the field {key}"
        else:
            fields[key] = name_inline(wanted, name + pascal(key), schemas)
    for key in overlay.optional:
        if key in schema["required"]:
            schema["required"].remove(key)
        else:
            yield f"{name}.{key} is optional"
    for key in overlay.raw:
        fields[key] = fields[key] | {"x-raw": True}


def _widen(overlay: Overlay, name: str, schemas: Schemas) -> Iterator[str]:
    schema = _find(name, schemas)
    for member in overlay.members:
        if "anyOf" not in schema:
            raise GenerationError(f"{name} is not a union")
        taken = {tag for one in classes(schema, schemas) for tag in _type(one, schemas)}
        if ref(member) in schema["anyOf"] or taken.intersection(_type(member, schemas)):
            yield f"{name} has a member of the type of {member}"
        else:
            schema["anyOf"].append(ref(member))
    for value in overlay.values:
        enums = [leaf for leaf in (*members(schema), *leaves(schema, schemas)) if "enum" in leaf]
        if not enums:
            raise GenerationError(f"{name} is not an enum")
        if value in values(schema, schemas):
            yield f"{name} has the value {value}"
        else:
            enums[0]["enum"].append(value)


def _type(name: str, schemas: Schemas) -> list[str]:
    return tags(_find(name, schemas), "type", schemas)
