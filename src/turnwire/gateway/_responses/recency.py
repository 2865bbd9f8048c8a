"""How large a history is, and which end of it is too recent to summarise."""

from __future__ import annotations

from collections.abc import Sequence

from turnwire._vocabulary.messages import AssistantMessage, Message, ToolResult, UserMessage
from turnwire._vocabulary.parts import Document, Image, Part, Pdf, Text, ToolCall

_BYTES_PER_TOKEN = 4
_ATTACHMENT_BYTES = 4000


def estimate_tokens(history: Sequence[Message]) -> int:
    """Count only what a summary could replace."""
    said = (m for m in history if isinstance(m, UserMessage | AssistantMessage | ToolResult))
    return sum(_size(part) for message in said for part in message.parts) // _BYTES_PER_TOKEN


def split_latest(history: list[Message]) -> tuple[list[Message], list[Message]]:
    """Part the rest from what the model has yet to answer, with any calls that belong to it."""
    position, calls = _last_said(history)
    start = position if calls else position + 1
    return history[:start], history[start:]


def split_open(history: list[Message]) -> tuple[list[Message], list[Message]]:
    """Part the rest from a last reply whose calls still wait for results."""
    position, calls = _last_said(history)
    answered = {m.call_id for m in history[position + 1 :] if isinstance(m, ToolResult)}
    start = position if calls - answered else len(history)
    return history[:start], history[start:]


def _last_said(history: Sequence[Message]) -> tuple[int, set[str]]:
    for position in reversed(range(len(history))):
        if isinstance(message := history[position], AssistantMessage):
            return position, {part.id for part in message.parts if isinstance(part, ToolCall)}
    return -1, set()


def _size(part: Part) -> int:
    if isinstance(part, Text | Document):
        return len(part.text.encode(errors="replace"))
    if isinstance(part, ToolCall):
        return len(part.arguments)
    return _ATTACHMENT_BYTES if isinstance(part, Image | Pdf) else 0
