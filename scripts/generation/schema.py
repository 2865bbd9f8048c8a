"""Questions about schemas in normal form.

A normal schema is one of: `{}` (any JSON), a `$ref` holding a bare name, a flat `anyOf`, an array,
a map (`additionalProperties`), a class (`properties`), or a scalar `type` with an optional `enum`.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from .errors import GenerationError

Schema: TypeAlias = dict[str, Any]
Schemas: TypeAlias = dict[str, Schema]

NULL: Schema = {"type": "null"}
REF_PREFIX = "#/components/schemas/"


def ref(name: str) -> Schema:
    """Return a reference to a named schema."""
    return {"$ref": name}


def members(schema: Schema) -> list[Schema]:
    """Return a union's members, or the schema itself as the only one."""
    return list(schema.get("anyOf", [schema]))


def union(options: Iterable[Schema]) -> Schema:
    """Return the flat union of the options, with no repeats and with null last."""
    flat: list[Schema] = []
    for option in options:
        flat += [member for member in members(option) if member not in flat]
    if {} in flat:
        return {}
    flat.sort(key=lambda member: member == NULL)
    return flat[0] if len(flat) == 1 else {"anyOf": flat}


def map_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Return a copy of the schema in which each direct subschema is changed."""
    result = dict(schema)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            result[key] = change(schema[key])
    for key in ("anyOf", "oneOf", "allOf"):
        if key in schema:
            result[key] = [change(child) for child in schema[key]]
    if "properties" in schema:
        result["properties"] = {key: change(child) for key, child in schema["properties"].items()}
    return result


def references(schema: Schema) -> list[str]:
    """Return the names that a schema refers to, at any depth."""
    names = []

    def visit(node: Schema) -> Schema:
        if "$ref" in node:
            names.append(node["$ref"].removeprefix(REF_PREFIX))
        return map_children(node, visit)

    visit(schema)
    return names


def closure(roots: Iterable[str], find: Callable[[str], Schema | None]) -> Schemas:
    """Return the roots and all that they refer to, sorted by name."""
    found: Schemas = {}
    waiting = list(roots)
    while waiting:
        name = waiting.pop()
        if name in found:
            continue
        schema = find(name)
        if schema is None:
            raise GenerationError(f"the schema {name} is needed, but is not defined")
        found[name] = schema
        waiting += references(schema)
    return dict(sorted(found.items()))


def resolve(name: str, schemas: Schemas) -> str:
    """Return the name that this one stands for: itself, unless its schema is only a reference."""
    while "$ref" in schemas[name]:
        name = schemas[name]["$ref"]
    return name


def leaves(schema: Schema, schemas: Schemas) -> Iterator[Schema]:
    """Yield what a value may be, seen through unions and aliases. Classes stay references."""
    for member in members(schema):
        if "$ref" in member and "properties" not in schemas[member["$ref"]]:
            yield from leaves(schemas[member["$ref"]], schemas)
        else:
            yield member


def classes(schema: Schema, schemas: Schemas) -> list[str]:
    """Return the names of the classes that a value may be."""
    return list(dict.fromkeys(leaf["$ref"] for leaf in leaves(schema, schemas) if "$ref" in leaf))


def is_object_union(schema: Schema, schemas: Schemas) -> bool:
    """Tell whether this is a union of classes. One written with a lone member is meant to grow."""
    if "anyOf" not in schema:
        return False
    count = len(classes(schema, schemas))
    return count > 1 or count == len(schema["anyOf"]) == 1


def values(schema: Schema, schemas: Schemas) -> list[str]:
    """Return the enum values that a schema lists."""
    listed = (str(value) for leaf in leaves(schema, schemas) for value in leaf.get("enum", ()))
    return list(dict.fromkeys(listed))


def tags(schema: Schema, key: str, schemas: Schemas) -> list[str]:
    """Return the values that a class lists for one of its properties."""
    return values(schema.get("properties", {}).get(key, {}), schemas)
