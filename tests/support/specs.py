"""Validation against the upstream OpenAPI documents, which are kept outside the checkout."""

import json
from functools import cache

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.support.generation import ROOT
from tests.support.shared import ROOT as SHARED

_CONTRACTS = {"openai.json": ("responses", "chat"), "open-responses.json": ("open_responses",)}
_NESTED = ("items", "additionalProperties", "propertyNames", "not")
_BRANCHES = ("anyOf", "oneOf", "allOf", "prefixItems")


def validate(document, schema_name, value):
    """Fail unless `value` fits the named schema of "openai.json" or "open-responses.json".

    Where the document is absent, the checkout's contracts stand in, which lack only bounds and
    patterns. `oneOf` is read as `anyOf`, since even a plain user message matches two branches.
    """
    __tracebackhide__ = True
    validator = _validator(document, schema_name)
    if not validator.is_valid(value):
        error = _explain(best_match(validator.iter_errors(value)))
        raise AssertionError(f"not a {schema_name}: at {error.json_path}: {error.message[-600:]}")


def _explain(error):
    """Follow a union into the branch whose tag matched, for that is the one that was meant."""
    mistagged = {
        cause.relative_schema_path[0]
        for cause in error.context
        if list(cause.relative_path) in (["type"], ["role"])
        or (cause.validator == "type" and not cause.relative_path)
    }
    causes = [cause for cause in error.context if cause.relative_schema_path[0] not in mistagged]
    return _explain(max(causes, key=lambda cause: len(cause.path))) if causes else error


@cache
def _validator(document, schema_name):
    schemas = _schemas(document)
    return Draft202012Validator({"components": {"schemas": schemas}, **schemas[schema_name]})


@cache
def _schemas(document):
    paths = [SHARED / "specs" / document]
    if not paths[0].exists():
        paths = [ROOT / f"openapi/contracts/{name}.json" for name in _CONTRACTS[document]]
    schemas = {}
    for path in paths:
        schemas |= json.loads(path.read_bytes())["components"]["schemas"]
    return {name: _as_json_schema(schema, name) for name, schema in schemas.items()}


def _as_json_schema(schema, owner):
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key in result.keys() & _NESTED:
        result[key] = _as_json_schema(result[key], owner)
    for key in result.keys() & _BRANCHES:
        result[key] = [_as_json_schema(branch, owner) for branch in result[key]]
    if "properties" in result:
        fields = result["properties"].items()
        result["properties"] = {name: _as_json_schema(field, owner) for name, field in fields}
    if "oneOf" in result:
        union = {"anyOf": result.pop("oneOf")}
        result = {"allOf": [result, union]} if "anyOf" in result else result | union
    if result.pop("$recursiveRef", None):
        result["$ref"] = f"#/components/schemas/{owner}"
    if result.pop("nullable", False):
        return {"anyOf": [result, {"type": "null"}]}
    return result
