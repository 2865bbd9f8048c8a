"""The rules that both endpoints hold a request to."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection

import msgspec

from turnwire.testing._field import Field, RejectedError
from turnwire.testing._strict_schema import strict_problem

_NAME = re.compile(r"[a-zA-Z0-9_-]+")


def check_shape(request: Field, schema: type[msgspec.Struct]) -> None:
    """Hold the parameters to the generated request type."""
    request.check_names(schema.__struct_encode_fields__)
    request["model"].identifier(256)
    try:
        msgspec.json.decode(msgspec.json.encode(request.value), type=schema)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        param = place.rstrip("`") or None
        message = f"Invalid '{param}': {problem}." if param else f"{problem}."
        raise RejectedError(message, code="invalid_value", param=param) from error


def check_content(content: Field, part_types: Collection[str]) -> None:
    if not isinstance(content.required().value, str):
        for part in content:
            if part["type"].one_of(part_types).endswith("text"):
                part["text"].text()


def check_name(name: Field) -> None:
    if not _NAME.fullmatch(name.identifier(64)):
        name.reject(
            f"Invalid '{name.path}': string does not match pattern. "
            f"Expected a string that matches the pattern '^{_NAME.pattern}$'.",
            "invalid_value",
        )


def check_arguments(arguments: Field) -> None:
    try:
        json.loads(arguments.text(), parse_constant=int)  # `int` refuses NaN and Infinity
    except (ValueError, RecursionError):
        arguments.reject(f"Invalid '{arguments.path}': expected valid JSON.", "invalid_value")


def check_function(function: Field) -> None:
    check_name(function["name"])
    _check_strict(function, "parameters", "function", "invalid_function_parameters")


def check_output_format(output: Field) -> None:
    check_name(output["name"])
    _check_strict(output, "schema", "response_format", "invalid_json_schema")


def _check_strict(owner: Field, key: str, kind: str, code: str) -> None:
    schema = owner[key]
    if owner["strict"].flag() and schema.given and (problem := strict_problem(schema.value)):
        schema.reject(f"Invalid schema for {kind} '{owner['name'].value}': {problem}", code)


def check_effort(effort: Field, model: str, efforts: tuple[str, ...] | None) -> None:
    if not effort.given or efforts is None or effort.text() in efforts:
        return
    if not efforts:
        reject_unsupported(effort)
    effort.reject(
        f"Unsupported value: {effort.value!r} is not supported with the '{model}' model. "
        f"Supported values are: {', '.join(map(repr, efforts))}.",
        "unsupported_value",
    )


def check_sampling(body: Field, effort: Field, takes: Callable[[str | None], bool]) -> None:
    if not takes(effort.optional_text()):
        for name in ("temperature", "top_p", "presence_penalty", "frequency_penalty"):
            if body[name].given:
                reject_unsupported(body[name])


def reject_unsupported(parameter: Field, advice: str = "") -> None:
    parameter.reject(
        f"Unsupported parameter: '{parameter.path}' is not supported with this model.{advice}",
        "unsupported_parameter",
    )
