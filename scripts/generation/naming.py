"""Gives each inline class and union of classes a name, made of its parent and property."""

import re

from .errors import GenerationError
from .schema import NULL, Schema, Schemas, leaves, members, ref, tags, union


def name_all(schemas: Schemas) -> Schemas:
    """Return the schemas with every inline class and union of classes moved to the top level."""
    named = dict(schemas)
    for name, schema in schemas.items():
        named[name] = name_children(schema, name, named)
    return named


def name_children(schema: Schema, name: str, schemas: Schemas) -> Schema:
    """Return the schema with its inline parts replaced by references, added to `schemas`."""
    if "properties" in schema:
        fields = {
            key: name_inline(child, name + pascal(key), schemas)
            for key, child in schema["properties"].items()
        }
        return schema | {"properties": fields}
    if "items" in schema:
        singular = re.sub(r"(?<=[^su])s$", "", re.sub(r"ies$", "y", name))
        item = singular if singular != name and singular not in schemas else name + "Item"
        return schema | {"items": name_inline(schema["items"], item, schemas)}
    if "additionalProperties" in schema:
        value = name_inline(schema["additionalProperties"], name + "Value", schemas)
        return schema | {"additionalProperties": value}
    if "anyOf" in schema:
        options = [_name_member(member, name, schemas) for member in schema["anyOf"]]
        return {"anyOf": options}
    return schema


def name_inline(schema: Schema, name: str, schemas: Schemas) -> Schema:
    """Return what stands for a schema that is written in place: a reference, if it needs a name."""
    present = [member for member in members(schema) if member != NULL]
    if present and NULL in members(schema):
        return union([name_inline(union(present), name, schemas), NULL])
    count = sum("$ref" in leaf or "properties" in leaf for leaf in leaves(schema, schemas))
    is_union = "anyOf" in schema and (count > 1 or count == len(present) == 1)
    if "properties" not in schema and not is_union:
        return union([name_children(schema, name, schemas)])
    free = next((one for one in (name, name + "Object") if one not in schemas), None)
    if free is None:
        raise GenerationError(f"two inline schemas would both be called {name}")
    schemas[free] = schema
    schemas[free] = name_children(schema, free, schemas)
    return ref(free)


def pascal(text: str) -> str:
    """Return `web_search.call` as `WebSearchCall`."""
    return "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", text))


def _name_member(member: Schema, parent: str, schemas: Schemas) -> Schema:
    if "properties" not in member:
        return name_inline(member, parent, schemas)
    # Never its position, which changes whenever upstream adds a member.
    label = tags(member, "type", schemas) or tags(member, "role", schemas)
    return name_inline(member, parent + pascal((label or list(member["properties"]))[0]), schemas)
