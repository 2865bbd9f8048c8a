"""Tightening a JSON Schema for strict mode, where that keeps its meaning."""

from __future__ import annotations

from collections.abc import Mapping

from turnwire._vocabulary.codec.json_text import JsonObject, dump_json

_UNSUPPORTED = frozenset(
    {
        *("allOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"),
        *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
        *("prefixItems", "contains", "uniqueItems", "unevaluatedItems", "unevaluatedProperties"),
        *("contentMediaType", "contentEncoding", "contentSchema"),
    }
)
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_SHAPES = frozenset({"type", "anyOf", "$ref", "enum", "const"})


class NotStrictError(Exception):
    """Strict mode cannot say what the schema says. The text is the reason."""


def tighten(schema: object, where: str = "the root") -> JsonObject:
    """Return the strict form of a schema, or raise `NotStrictError`."""
    if not isinstance(schema, Mapping):
        raise NotStrictError(f"{where} may be anything")
    node = dict(schema)
    # With a discriminator at most one branch can match, so `anyOf` says the same.
    if node.pop("discriminator", None) and "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    for keyword in sorted(node.keys() & {*_UNSUPPORTED, "oneOf"}):
        raise NotStrictError(f"{where} uses {keyword!r}")
    if not node.keys() & _SHAPES:
        raise NotStrictError(f"{where} may be anything")
    if node.get("format", _FORMATS[0]) not in _FORMATS:
        raise NotStrictError(f"{where} has the format {node['format']!r}")
    if "default" in node:
        usual = f"Default: {dump_json(node.pop('default')).decode()}"
        node["description"] = f"{node.get('description', '')} {usual}".lstrip()

    types = node.get("type") if isinstance(node.get("type"), list) else [node.get("type")]
    assert isinstance(types, list)
    if "object" in types:
        _close_object(node, where)
    if "array" in types:
        node["items"] = tighten(node.get("items"), f"an item of {where}")
    if "anyOf" in node:
        node["anyOf"] = [tighten(branch, where) for branch in node["anyOf"]]
    for section in node.keys() & {"$defs", "definitions"}:
        node[section] = {name: tighten(entry, repr(name)) for name, entry in node[section].items()}
    if "$ref" in node and len(node) > 1:  # strict mode allows nothing beside a reference
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node


def _close_object(node: dict[str, object], where: str) -> None:
    properties, required = node.get("properties"), node.get("required", [])
    if not isinstance(properties, Mapping) or node.get("additionalProperties", False) is not False:
        raise NotStrictError(f"{where} takes keys of any name")
    for name, entry in properties.items():
        # Writing a default out means the same as leaving the key out. Nothing else does.
        has_default = isinstance(entry, Mapping) and "default" in entry
        if not has_default and not (isinstance(required, list) and name in required):
            raise NotStrictError(f"the key {name!r} may be absent")
    node["properties"] = {name: tighten(entry, repr(name)) for name, entry in properties.items()}
    node["required"] = list(properties)
    node["additionalProperties"] = False
