"""The JSON Schema that OpenAI takes, in strict mode and out of it."""

from __future__ import annotations

import re
from collections.abc import Iterator

_FORBIDDEN = frozenset(
    {"allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}
    | {"propertyNames", "minProperties", "maxProperties", "unevaluatedProperties"}
    | {"uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems"}
)
_SHAPES = frozenset({"properties", "$ref", "anyOf", "oneOf", "allOf"})
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def strict_problem(schema: object) -> str | None:
    """Return the first reason why strict mode would refuse this schema, if there is one."""
    if not isinstance(schema, dict) or schema.get("type") != "object" or "anyOf" in schema:
        return "schema must be a JSON Schema of 'type: \"object\"'."
    for keyword, most in (("properties", 5000), ("enum", 1000)):
        if sum(len(_members(node.get(keyword))) for node in subschemas(schema)) > most:
            return f"the schema has more than {most} of '{keyword}'."
    return next(_problems(schema, ()), None)


def plain_problem(schema: object) -> str | None:
    """Return the first reason why a function's schema would be refused in any mode."""
    if isinstance(schema, dict) and schema.get("type") == "object" and not schema.keys() & _SHAPES:
        return "object schema missing properties."
    for node in subschemas(schema):
        if isinstance(node.get("items"), list):
            return "'items' is not of type 'object', 'boolean'."
        if node.get("type") == "array" and "items" not in node:
            return "array schema missing items."
    return None


def subschemas(schema: object) -> Iterator[dict[str, object]]:
    if isinstance(schema, dict):
        yield schema
        for keyword in ("items", "additionalProperties"):
            yield from subschemas(schema.get(keyword))
        for keyword in ("properties", "anyOf", "oneOf", "allOf", "$defs", "definitions"):
            for _, member in _members(schema.get(keyword)):
                yield from subschemas(member)


def _problems(schema: object, path: tuple[str, ...]) -> Iterator[str]:
    where = f"In context={path},"
    if not isinstance(schema, dict) or not schema.keys() & {"type", "anyOf", "$ref", *_FORBIDDEN}:
        yield f"{where} schema must have a 'type' key."
        return
    for keyword in sorted(schema.keys() & _FORBIDDEN):
        yield f"{where} '{keyword}' is not permitted."
    if "$ref" in schema and len(schema) > 1:
        yield f"{where} $ref cannot have keywords {sorted(schema.keys() - {'$ref'})}."
    if "format" in schema and schema["format"] not in _FORMATS:
        yield f"{where} {schema['format']!r} is not a valid format."
    if re.search(r"(?<!\\)\(\?<?[=!]", str(schema.get("pattern"))):
        yield f"{where} regex lookaround is not supported."
    if "properties" in schema and path.count("properties") >= 10:
        yield f"{where} the schema is nested more than 10 levels deep."

    types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
    if "array" in types and "items" not in schema:
        yield f"{where} array schema missing items."
    if "object" in types:
        if schema.get("additionalProperties") is not False:
            yield f"{where} 'additionalProperties' is required to be supplied and to be false."
        required = schema.get("required")
        for name, _ in _members(schema.get("properties")):
            if not isinstance(required, list) or name not in required:
                yield (
                    f"{where} 'required' is required to be supplied and to be an array "
                    f"including every key in properties. Missing '{name}'."
                )

    if "items" in schema:
        yield from _problems(schema["items"], (*path, "items"))
    for keyword in ("properties", "anyOf", "$defs", "definitions"):
        for name, member in _members(schema.get(keyword)):
            yield from _problems(member, (*path, keyword, name))


def _members(value: object) -> list[tuple[str, object]]:
    if isinstance(value, list):
        return [(str(index), member) for index, member in enumerate(value)]
    return list(value.items()) if isinstance(value, dict) else []
