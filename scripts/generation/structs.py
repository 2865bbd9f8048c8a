"""Reshapes schemas into ones that msgspec can decode.

msgspec cannot tell untagged classes apart, and a tagged union fails whole on one unknown member.
So a union of classes becomes `Raw`, to be decoded in a second stage through `tables`.
"""

from collections import Counter

from .schema import NULL, Schema, Schemas, classes, is_object_union, members, ref, union

RAW = "Raw"
DEFAULT = "x-default"
DOCSTRING = "x-docstring"


def as_structs(schemas: Schemas, *, lenient: bool) -> Schemas:
    """Return the classes. Lenient ones have open enums and no required field."""
    return {
        name: _struct(schema, schemas, lenient)
        for name, schema in schemas.items()
        if "properties" in schema
    }


def _struct(schema: Schema, schemas: Schemas, lenient: bool) -> Schema:
    fields: Schemas = {}
    for key, written in schema["properties"].items():
        held: list[str] = []
        field = _decodable(written, schemas, lenient, held)
        if lenient or key not in schema["required"]:
            # `Raw | None` would accept only null, so an absent Raw is an empty one.
            is_raw = field == ref(RAW)
            field = (
                field | {DEFAULT: "Raw()"} if is_raw else union([field, NULL]) | {DEFAULT: "None"}
            )
        if held:
            names = " or ".join(f"`{name}`" for name in dict.fromkeys(held))
            field = field | {DOCSTRING: f"Holds raw JSON of {names}."}
        fields[key] = field
    # The generator's optional fields default to UNSET, so `render` writes the defaults itself.
    return {"type": "object", "properties": fields, "required": list(fields)}


def _decodable(schema: Schema, schemas: Schemas, lenient: bool, held: list[str]) -> Schema:
    """Return the type to decode as, and add to `held` the names of what is left raw."""
    if schema.get("x-raw"):
        held += classes(schema, schemas)
        return ref(RAW)
    if "$ref" in schema:
        target = schemas[schema["$ref"]]
        if "properties" in target:
            return schema
        if is_object_union(target, schemas):
            held.append(schema["$ref"])
            return ref(RAW)
        return _decodable(target, schemas, lenient, held)
    if "anyOf" in schema:
        return _one_per_kind(union(_decodable(m, schemas, lenient, held) for m in members(schema)))
    for key in ("items", "additionalProperties"):
        if key in schema:
            return schema | {key: _decodable(schema[key], schemas, lenient, held)}
    if "enum" in schema and (lenient or schema["type"] not in ("string", "integer")):
        return {"type": schema["type"]}
    return schema


def _one_per_kind(schema: Schema) -> Schema:
    """msgspec picks a union's member by the kind of JSON value, so each kind may occur once."""
    options = [
        option
        for option in members(schema)
        if not ("enum" in option and {"type": option["type"]} in members(schema))
    ]
    kinds = Counter(option.get("type", "object") for option in options)
    if ref(RAW) in options or kinds["object"] > 1 or kinds["array"] > 1:
        return ref(RAW)
    return union(options)
