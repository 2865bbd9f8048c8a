"""Namespaced and free-text tools as the plain functions that Chat servers have, and back."""

from __future__ import annotations

from dataclasses import replace

from turnwire._endpoints.corrections.arguments import free_text
from turnwire._endpoints.history.repair import stable_id
from turnwire._endpoints.notices import Notices
from turnwire._vocabulary.codec.json_text import JsonObject, dump_json
from turnwire._vocabulary.parts import ToolCall
from turnwire._vocabulary.tools import ToolSpec


def flat_name(tool: ToolSpec | ToolCall) -> str:
    if not tool.namespace:
        return tool.name
    name = f"{tool.namespace}__{tool.name}"
    return name if len(name) <= 64 else f"{stable_id(name, 9)}_{name[-54:]}"


def text_parameters(spec: ToolSpec) -> JsonObject:
    """Return the schema of a function that stands in for a custom tool."""
    text = {"type": "string", "description": "The tool's whole input, as free text."}
    if spec.format and spec.format["type"] == "grammar":
        grammar = spec.format
        text["description"] += f" It must fit this {grammar['syntax']} grammar:\n"
        text["description"] += grammar["definition"]
    return {"type": "object", "properties": {"input": text}, "required": ["input"]}


def text_arguments(call: ToolCall) -> str:
    """Return a custom call's text as the arguments of the function that stands in for its tool."""
    return dump_json({"input": call.arguments}).decode()


def restore(call: ToolCall, spec: ToolSpec | None, notices: Notices) -> ToolCall:
    """Return a model's call as one to the tool that the caller declared."""
    if spec is None:
        return call
    call = replace(call, name=spec.name, namespace=spec.namespace)
    if spec.kind == call.kind or spec.kind == "function":
        return call
    text = free_text(call.arguments, notices)
    # Broken arguments stay a function's, so that they fail as such and are not taken for the text.
    return replace(call, kind="custom", arguments=text) if text is not None else call
