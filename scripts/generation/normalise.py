"""Rewrites the many ways in which OpenAPI spells a type into the normal form of `schema`."""

from .naming import pascal
from .schema import NULL, REF_PREFIX, Schema, Schemas, map_children, members, ref, union

JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number"}
# What the generated modules import or define for themselves.
IMPORTED = frozenset(
    {"Final", "JsonValue", "Literal", "Mapping", "NotRequired", "Optional", "Raw", "Sequence"}
    | {"Struct", "TypeAlias", "TypedDict", "Union"}
)


def normalise(contract: Schemas) -> Schemas:
    """Return a contract's schemas in normal form, under names that are Python identifiers."""
    source = {identifier(name): schema for name, schema in contract.items()}
    schemas = {name: normal_form(schema, source) for name, schema in source.items()}
    return _move_null_to_users(schemas)


def normal_form(schema: Schema, source: Schemas) -> Schema:
    """Return one schema in normal form. `source` has the schemas that an `allOf` may name."""
    if schema.get("nullable"):
        return union([normal_form(schema | {"nullable": False}, source), NULL])
    if "$ref" in schema:
        return ref(identifier(schema["$ref"].removeprefix(REF_PREFIX)))
    if "allOf" in schema:
        return _intersection(schema, source)
    options = schema.get("anyOf") or schema.get("oneOf")
    if options and not schema.get("properties"):
        joined = union(normal_form(option, source) for option in options)
        lone = len(options) == 1 and "$ref" in joined
        return {"anyOf": [joined]} if lone else joined
    kind = schema.get("type")
    if isinstance(kind, list):
        return union(normal_form(schema | {"type": one}, source) for one in kind)
    if kind == "null":
        return NULL
    if "const" in schema or "enum" in schema:
        return _enum([schema["const"]] if "const" in schema else schema["enum"])
    if schema.get("properties"):
        fields = {key: normal_form(child, source) for key, child in schema["properties"].items()}
        return _class(fields, schema.get("required", []))
    if kind == "array" or "items" in schema:
        return {"type": "array", "items": normal_form(schema.get("items", {}), source)}
    if kind == "object" or "additionalProperties" in schema:
        value = schema.get("additionalProperties")
        value = normal_form(value, source) if isinstance(value, dict) else {}
        return {"type": "object", "additionalProperties": value}
    return {"type": kind} if kind else {}


def identifier(name: str) -> str:
    """Return the name that a schema has in Python."""
    joined = pascal(name)
    return f"Wire{joined}" if joined in IMPORTED or not joined.isidentifier() else joined


def _class(fields: Schemas, required: list[str]) -> Schema:
    required = [key for key in fields if key in required]
    return {"type": "object", "properties": fields, "required": required}


def _enum(listed: list[object]) -> Schema:
    options = [
        {"type": kind, "enum": found}
        for python_type, kind in JSON_TYPES.items()
        if (found := [value for value in dict.fromkeys(listed) if type(value) is python_type])
    ]
    return union([*options, NULL] if None in listed else options)


def _intersection(schema: Schema, source: Schemas) -> Schema:
    written = [*schema["allOf"], {key: schema[key] for key in schema if key != "allOf"}]
    required = [key for part in written for key in part.get("required", [])]
    free_form = {"type": "object", "additionalProperties": {}}
    parts = [normal_form(part, source) for part in written]
    parts = [part for part in parts if part not in ({}, free_form)]
    if len(parts) == 1 and not required:
        return parts[0]
    fields: Schemas = {}
    for part in parts:
        while "$ref" in part:
            part = normal_form(source[part["$ref"]], source)
        fields |= part.get("properties", {})
        required += part.get("required", [])
    return _class(fields, required) if fields else {}


def _move_null_to_users(schemas: Schemas) -> Schemas:
    """Turn `X = {...} | null` into a class X whose users say `X | null`."""
    nullable = {name for name, schema in schemas.items() if NULL in schema.get("anyOf", ())}

    def visit(schema: Schema) -> Schema:
        if schema.get("$ref") in nullable:
            return union([schema, NULL])
        changed = map_children(schema, visit)
        return union(changed["anyOf"]) if changed != schema and "anyOf" in changed else changed

    return {
        name: visit(union(m for m in members(schema) if m != NULL) if name in nullable else schema)
        for name, schema in schemas.items()
    }
