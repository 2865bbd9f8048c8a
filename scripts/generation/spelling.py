"""Keeps a contract's old spelling wherever a new document only says the same in other words.

Spelling shapes the generated code. A union of one becomes a table that can grow, where a bare
`$ref` does not, and the order of members and fields is kept.
"""

import json

from .normalise import identifier, normal_form
from .schema import Schema, Schemas, map_children


def keep_spelling(old: Schemas, new: Schemas) -> Schemas:
    """Return the new contract's schemas, spelt as the old ones where they mean the same."""

    sources = _by_identifier(old), _by_identifier(new)

    def is_same(was: Schema, now: Schema) -> bool:
        return _plain(normal_form(was, sources[0])) == _plain(normal_form(now, sources[1]))

    def respell(was: Schema, now: Schema) -> Schema:
        # The parts of an `allOf` are compared one by one, since its normal form hides their names.
        if len(was.get("allOf", ())) < 2 and is_same(was, now):
            return was
        if "$ref" in now and len(_options(was)) == 1:
            return {"oneOf": [now]}
        now = dict(now)
        if "items" in was and "items" in now:
            now["items"] = respell(was["items"], now["items"])
        if "properties" in was and "properties" in now:
            before, after = was["properties"], now["properties"]
            order = before if before.keys() == after.keys() else after
            now["properties"] = {
                key: respell(before[key], after[key]) if key in before else after[key]
                for key in order
            }
        for key in now.keys() & {"anyOf", "oneOf", "allOf"}:
            parts = was.get("allOf", []) if key == "allOf" else _options(was)
            if len(parts) == len(now[key]):
                now[key] = list(map(respell, parts, now[key]))
        return now

    return {name: respell(old[name], now) if name in old else now for name, now in new.items()}


def _options(schema: Schema) -> list[Schema]:
    return list(schema.get("anyOf") or schema.get("oneOf") or ())


def _by_identifier(schemas: Schemas) -> Schemas:
    return {identifier(name): schema for name, schema in schemas.items()}


def _plain(schema: Schema) -> Schema:
    """Return a normal form without its order, and without its unions of one."""
    schema = map_children(schema, _plain)
    for key in schema.keys() & {"anyOf", "enum", "required"}:
        schema[key] = sorted(schema[key], key=lambda entry: json.dumps(entry, sort_keys=True))
    return schema["anyOf"][0] if len(schema.get("anyOf", ())) == 1 else schema
