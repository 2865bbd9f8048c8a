"""What the last reply of a conversation still waits for."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from turnwire._vocabulary.conversation import Conversation
from turnwire._vocabulary.messages import (
    AssistantMessage,
    OpaqueMessage,
    StopReason,
    ToolResult,
    UserMessage,
    answered_id,
)
from turnwire._vocabulary.parts import OpaqueItem, Reasoning, ToolCall


class OpenCalls(NamedTuple):
    message: AssistantMessage
    calls: list[ToolCall]
    items: list[OpaqueItem]
    has_moved_on: bool
    """The user has spoken since, so nothing should wait for them."""


def open_calls(conversation: Conversation) -> OpenCalls:
    """Return the last reply, and its calls and pending items that have no answer yet."""
    answered: Counter[str | None] = Counter()
    has_moved_on = False
    for message in reversed(conversation.messages):
        if isinstance(message, AssistantMessage):
            break
        if isinstance(message, ToolResult):
            answered[message.call_id] += 1
        elif isinstance(message, OpaqueMessage):
            answered[answered_id(message)] += 1
        has_moved_on = has_moved_on or isinstance(message, UserMessage)
    else:
        return OpenCalls(AssistantMessage(), [], [], has_moved_on)
    calls, items = [], []
    for part in message.parts:
        if isinstance(part, ToolCall):
            answered[part.id] -= 1
            if answered[part.id] < 0:
                calls.append(part)
        elif isinstance(part, OpaqueItem) and part.pending_id and not answered[part.pending_id]:
            items.append(part)
    return OpenCalls(message, calls, items, has_moved_on)


def why_unfinished(call: ToolCall, message: AssistantMessage) -> str | None:
    """Say why a call must not run, if its reply stopped early. `{}` would run with defaults."""
    if message.stop_reason in (None, StopReason.TOOL_USE, StopReason.END_TURN):
        return None
    if message.stop_reason is StopReason.REFUSAL:
        return "This call was not run, because a content filter stopped the reply."
    last = next(part for part in reversed(message.parts) if not isinstance(part, Reasoning))
    if call is not last and (call.kind == "custom" or call.arguments.rstrip().endswith("}")):
        return None
    cause = "the token limit" if message.stop_reason is StopReason.MAX_TOKENS else "a failure"
    return f"This call was cut off by {cause}, and was not run. Make it again, shorter if you can."
