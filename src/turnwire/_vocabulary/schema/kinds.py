"""Which kinds of JSON value a schema allows, as far as its structure shows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from turnwire._vocabulary.codec.json_text import JsonObject

_ANY = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
_KIND_OF = {type(None): "null", str: "string", list: "array", dict: "object"}


def branches(schema: object, root: JsonObject, depth: int = 0) -> Iterator[JsonObject]:
    """Yield the alternatives of a schema, through its unions and local references."""
    if not isinstance(schema, Mapping) or depth > 16:
        yield {}
    elif isinstance(reference := schema.get("$ref"), str):
        yield from branches(resolve(reference, root), root, depth + 1)
    elif "type" not in schema and (options := _alternatives(schema)):
        for option in options:
            yield from branches(option, root, depth + 1)
    else:
        yield schema


def kinds(schema: object, root: JsonObject) -> set[str]:
    found: set[str] = set()
    for branch in branches(schema, root):
        named, values = (
            branch.get("type"),
            [branch["const"]] if "const" in branch else branch.get("enum"),
        )
        if isinstance(named, str | list):
            found.update([named] if isinstance(named, str) else named)
        elif isinstance(values, list):
            found.update(_KIND_OF.get(type(value), "number") for value in values)
        else:
            found |= _ANY
    return found


def nullable_properties(schema: JsonObject) -> set[str]:
    found = (branch.get("properties") for branch in branches(schema, schema))
    properties = (entry for group in found if isinstance(group, Mapping) for entry in group.items())
    return {name for name, inner in properties if "null" in kinds(inner, schema)}


def resolve(reference: str, root: JsonObject) -> object:
    found: object = root if reference.startswith("#") else None
    for name in reference.split("/")[1:]:
        key = name.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _alternatives(schema: JsonObject) -> list[object]:
    options = schema.get("anyOf") or schema.get("oneOf")
    if not options and isinstance(parts := schema.get("allOf"), list) and len(parts) == 1:
        options = parts
    return options if isinstance(options, list) else []
