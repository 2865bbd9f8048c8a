"""What other servers refuse, beyond OpenAI's rules.

This restates their behaviour and never reads a profile, so that it can catch a profile's mistakes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, TypeAlias

from turnwire.testing._field import Field, RejectedError
from turnwire.testing._strict_schema import plain_problem, subschemas

Dialect: TypeAlias = Literal[
    "openai", "azure", "deepseek", "gemini", "groq", "kimi", "mistral", "vllm"
]
_Rule: TypeAlias = Callable[[Field], None]

OPEN_REASONING = ("deepseek", "kimi")


def _lacks(*names: str) -> _Rule:
    def check(request: Field) -> None:
        for name in names:
            if request[name].given:
                raise RejectedError(f"property '{name}' is unsupported")

    return check


def _json_object_only(request: Field) -> None:
    kind = request["response_format"]["type"].value
    if kind == "json_schema":
        raise RejectedError("This response_format type is unavailable now")
    if kind == "json_object" and "json" not in str(request["messages"].value).lower():
        raise RejectedError("Prompt must contain the word 'json' to use 'response_format'.")


def _no_forced_choice(request: Field) -> None:
    effort = request["reasoning_effort"].value or request["reasoning"]["effort"].value
    is_forced = request["tool_choice"].value not in (None, "auto", "none")
    if is_forced and effort != "none" and "v4" in request["model"].text().lower():
        raise RejectedError("Thinking mode does not support this tool_choice")


def _tools_or_format(request: Field) -> None:
    if request["tools"].value and (
        request["response_format"].given or request["text"]["format"].given
    ):
        raise RejectedError("json mode cannot be combined with tool/function calling")


def _no_reasoning_back(request: Field) -> None:
    for message in request["messages"]:
        for name in ("reasoning", "reasoning_content", "reasoning_details"):
            if message[name].given:
                raise RejectedError(f"'{message.path}': property '{name}' is unsupported")


def _parameters(request: Field) -> list[Field]:
    functions = (tool["function"] if tool["function"].given else tool for tool in request["tools"])
    return [function["parameters"] for function in functions]


def _whole_schemas(request: Field) -> None:
    for schema in _parameters(request):
        if problem := plain_problem(schema.value):
            schema.reject(f"Invalid schema for function: {problem}", "invalid_function_parameters")


def _bare_references(request: Field) -> None:
    for node in (node for schema in _parameters(request) for node in subschemas(schema.value)):
        if "$ref" in node and node.keys() - {"$ref", "$defs", "definitions"}:
            raise RejectedError("conflicting keywords found after $ref expansion")


def _signed_calls(request: Field) -> None:
    for message in request["messages"]:
        calls = list(message["tool_calls"])
        if calls and not calls[0]["extra_content"]["google"]["thought_signature"].value:
            raise RejectedError("Function call is missing a thought_signature.")


def _short_call_ids(request: Field) -> None:
    for call in (call for message in request["messages"] for call in message["tool_calls"]):
        if not re.fullmatch("[A-Za-z0-9]{9}", call["id"].text()):
            raise RejectedError("Tool call id must be a-z, A-Z, 0-9, with a length of 9.")


def _never_follows(role: str, earlier: str, complaint: str) -> _Rule:
    def check(request: Field) -> None:
        if (earlier, role) in pairwise(message["role"].value for message in request["messages"]):
            raise RejectedError(complaint)

    return check


def _content_key(request: Field) -> None:
    for message in request["messages"]:
        if "content" not in message.names():
            raise RejectedError(f"{message.path}: missing field `content`", status=422)


_ALTERNATE = "Conversation roles must alternate user/assistant/user/assistant/..."
RULES: Mapping[str, Sequence[_Rule]] = {
    "openai": (),
    "azure": (_whole_schemas,),
    "deepseek": (_json_object_only, _no_forced_choice),
    "gemini": (_signed_calls,),
    "groq": (_lacks("include", "prompt_cache_key"), _tools_or_format, _no_reasoning_back),
    "kimi": (_bare_references,),
    "mistral": (
        _lacks("stream_options", "max_completion_tokens"),
        _short_call_ids,
        _never_follows("user", "tool", "Unexpected role 'user' after role 'tool'"),
    ),
    "vllm": (
        _content_key,
        _never_follows("user", "user", _ALTERNATE),
        _never_follows("assistant", "assistant", _ALTERNATE),
    ),
}
