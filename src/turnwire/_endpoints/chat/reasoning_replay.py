"""Putting reasoning back on an assistant's message, as far as the server takes it."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from turnwire._capabilities.servers import ReasoningField, ServerProfile
from turnwire._endpoints.chat.reasoning import merge_details
from turnwire._vocabulary.errors import ProtocolError
from turnwire._vocabulary.json_text import parse_json
from turnwire._vocabulary.parts import Reasoning
from turnwire._vocabulary.wire import convert
from turnwire_schemas.chat import read

if TYPE_CHECKING:
    from turnwire_schemas.chat import write


def reasoning_obstacle(server: ServerProfile, part: Reasoning) -> str | None:
    try:
        held = convert(part.item, read.ChatCompletionResponseMessage)
    except ProtocolError:
        return "it is damaged"
    fields: dict[ReasoningField, object] = {
        "reasoning_content": held.reasoning_content,
        "reasoning": held.reasoning,
        "reasoning_details": held.reasoning_details,
        "thinking": held.content,
        "extra_content": held.tool_calls,
    }
    if not any(fields.values()):
        return "it is damaged or unfinished"
    if any(value and _takes(server, field) for field, value in fields.items()):
        return None
    return f"the server profile {server.name!r} does not take it back"


def replay_reasoning(
    parts: list[Reasoning],
    message: write.ChatCompletionRequestAssistantMessage,
    server: ServerProfile,
) -> None:
    calls = message.get("tool_calls", ())
    for part in parts:
        _replay(convert(part.item, read.ChatCompletionResponseMessage), message, server)
    # These servers refuse calls without it, and another model's calls have none.
    if calls and server.missing_reasoning is not None:
        message.setdefault("reasoning_content", server.missing_reasoning)
    if calls and server.missing_signature and not any("extra_content" in call for call in calls):
        calls[0]["extra_content"] = {"google": {"thought_signature": server.missing_signature}}


def _replay(
    held: read.ChatCompletionResponseMessage,
    message: write.ChatCompletionRequestAssistantMessage,
    server: ServerProfile,
) -> None:
    if held.reasoning_content and _takes(server, "reasoning_content"):
        earlier = message.get("reasoning_content") or ""
        message["reasoning_content"] = earlier + held.reasoning_content
    if held.reasoning and _takes(server, "reasoning"):
        message["reasoning"] = (message.get("reasoning") or "") + held.reasoning
    if (details := held.reasoning_details) and _takes(server, "reasoning_details"):
        before = message.get("reasoning_details")
        message["reasoning_details"] = merge_details([*before, *details]) if before else details
    if isinstance(held.content, list) and _takes(server, "thinking"):
        content = message.get("content") or []
        parts: list[write.ChatCompletionRequestAssistantMessageContentPart]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        thinking = [cast("write.ChatCompletionThinkingPart", parse_json(p)) for p in held.content]
        at = len(parts) - bool(parts and parts[-1]["type"] == "text")
        message["content"] = [*parts[:at], *thinking, *parts[at:]]
    calls = message.get("tool_calls", ())
    for signed in held.tool_calls or ():
        is_there = signed.index is not None and 0 <= signed.index < len(calls)
        if signed.extra_content and is_there and _takes(server, "extra_content"):
            calls[signed.index or 0]["extra_content"] = signed.extra_content


def _takes(server: ServerProfile, field: ReasoningField) -> bool:
    return server.send_reasoning is None or field in server.send_reasoning
