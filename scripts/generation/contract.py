"""Derives a structure-only contract from an upstream document."""

from collections.abc import Mapping
from typing import Any

from .apis import Api
from .errors import GenerationError
from .schema import REF_PREFIX, Schema, closure, map_children

STRUCTURAL = frozenset(
    {"$ref", "type", "enum", "const", "nullable", "required"}
    | {"properties", "additionalProperties", "items", "anyOf", "oneOf", "allOf"}
)


def derive(api: Api, document: Mapping[str, Any]) -> dict[str, Any]:
    """Return an OpenAPI document with the API's names, types and required fields only."""
    upstream = dict(document["components"]["schemas"])
    for root in api.roots(None, upstream):
        if root.name not in upstream and root.keys:
            node: Any = document
            for key in ("paths", api.path, "post", *root.keys):
                node = node.get(key, {})
            upstream[root.name] = node or None

    def find(name: str) -> Schema | None:
        return _structure(upstream[name], name) if upstream.get(name) is not None else None

    try:
        schemas = closure((root.name for root in api.roots(None, upstream)), find)
    except GenerationError as error:
        raise GenerationError(f"{error}. Is this the document of {api.title}?") from error
    return {
        "openapi": "3.1.0",
        "info": {"title": api.name, "version": str(document["info"]["version"])},
        "components": {"schemas": schemas},
    }


def _structure(schema: Schema | bool, owner: str) -> Schema:
    if isinstance(schema, bool):
        return {}
    if "$recursiveRef" in schema:
        return {"$ref": REF_PREFIX + owner}
    # Keywords are told apart by position, since real properties are called "description" too.
    kept = {key: value for key, value in schema.items() if key in STRUCTURAL}
    return map_children(kept, lambda child: _structure(child, owner))
