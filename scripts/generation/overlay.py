"""Applies our corrections and vendor fields to a contract. docs/regenerating.md has the format."""

import copy
from pathlib import Path
from typing import Any

import msgspec

from .apis import Side
from .errors import GenerationError
from .naming import name_children, name_inline, pascal
from .normalise import normal_form
from .schema import Schema, Schemas, classes, ref, references, resolve, tags


class Overlay(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """One change, with its reason."""

    name: str
    reason: str
    sides: list[Side]
    define: dict[str, dict[str, Any]] = {}
    partial: dict[str, str] = {}
    schemas: list[str] = []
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


def apply(path: Path, side: Side, contract: Schemas) -> tuple[Schemas, list[str]]:
    """Return a side's schemas with a file's overlays applied, and the names that they define."""
    schemas = copy.deepcopy(contract)
    defined: list[str] = []
    for overlay in load(path):
        if side not in overlay.sides:
            continue
        try:
            _define(overlay, schemas)
            for name in overlay.schemas:
                _change_fields(overlay, name, schemas)
                _widen(overlay, name, schemas)
        except GenerationError as error:
            raise GenerationError(
                f'the overlay "{overlay.name}" no longer applies: {error}. '
                f"Correct or remove it in {path}"
            ) from error
        defined += [*overlay.define, *overlay.partial]
    return schemas, defined


def _find(name: str, schemas: Schemas) -> Schema:
    if name not in schemas:
        raise GenerationError(f"there is no schema {name}")
    return schemas[resolve(name, schemas)]


def _normal(written: Schema, schemas: Schemas) -> Schema:
    for name in references(written):
        _find(name, schemas)
    return normal_form(written, schemas)


def _define(overlay: Overlay, schemas: Schemas) -> None:
    for name in (*overlay.define, *overlay.partial):
        if name in schemas:
            raise GenerationError(f"the schema {name} already exists")
    for name, written in overlay.define.items():
        schemas[name] = _normal(written, schemas)  # first, so that no inline part takes the name
        schemas[name] = name_children(schemas[name], name, schemas)
    for name, original in overlay.partial.items():
        schemas[name] = copy.deepcopy(_find(original, schemas)) | {"required": []}


def _change_fields(overlay: Overlay, name: str, schemas: Schemas) -> None:
    schema = _find(name, schemas)
    if not (overlay.add or overlay.retype or overlay.optional or overlay.raw):
        return
    if "properties" not in schema:
        raise GenerationError(f"{name} is not an object")
    fields = schema["properties"]
    for key in overlay.add:
        if key in fields:
            raise GenerationError(f"{name} already has the field {key}")
    for key in (*overlay.retype, *overlay.optional, *overlay.raw):
        if key not in fields and key not in overlay.add:
            raise GenerationError(f"{name} has no field {key}")
    for key, written in (overlay.add | overlay.retype).items():
        fields[key] = name_inline(_normal(written, schemas), name + pascal(key), schemas)
    for key in overlay.optional:
        if key not in schema["required"]:
            raise GenerationError(f"{name}.{key} is already optional")
        schema["required"].remove(key)
    for key in overlay.raw:
        fields[key] = fields[key] | {"x-raw": True}


def _widen(overlay: Overlay, name: str, schemas: Schemas) -> None:
    schema = _find(name, schemas)
    for member in overlay.members:
        if "anyOf" not in schema:
            raise GenerationError(f"{name} is not a union")
        taken = {tag for one in classes(schema, schemas) for tag in _type(one, schemas)}
        if ref(member) in schema["anyOf"] or taken.intersection(_type(member, schemas)):
            raise GenerationError(f"{name} already has a member of the type of {member}")
        schema["anyOf"].append(ref(member))
    for value in overlay.values:
        if "enum" not in schema:
            raise GenerationError(f"{name} is not an enum")
        if value in schema["enum"]:
            raise GenerationError(f"{name} already has the value {value}")
        schema["enum"].append(value)


def _type(name: str, schemas: Schemas) -> list[str]:
    return tags(_find(name, schemas), "type", schemas)
