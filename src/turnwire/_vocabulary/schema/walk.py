"""Visiting the subschemas of a JSON Schema, and not the data that looks like them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from turnwire._vocabulary.codec.json_text import JsonObject

_ONE = frozenset(
    {"items", "additionalItems", "additionalProperties", "contains", "propertyNames"}
    | {"not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
_LISTS = frozenset({"items", "prefixItems", "anyOf", "oneOf", "allOf"})
_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})


def rewrite(schema: JsonObject, change: Callable[[dict[str, object]], None]) -> dict[str, object]:
    """Return a copy in which `change` has edited each node, the innermost first."""

    def visit(value: object) -> object:
        return rewrite(value, change) if isinstance(value, Mapping) else value

    node = dict(schema)
    for key, value in schema.items():
        if key in _LISTS and isinstance(value, list | tuple):
            node[key] = list(map(visit, value))
        elif key in _MAPS and isinstance(value, Mapping):
            node[key] = {name: visit(entry) for name, entry in value.items()}
        elif key in _ONE:
            node[key] = visit(value)
    change(node)
    return node


def nodes(schema: JsonObject) -> list[dict[str, object]]:
    found: list[dict[str, object]] = []
    rewrite(schema, found.append)
    return found
