"""A history as the endpoints take it: each tool result stands with its call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from turnwire._endpoints.content import Content
from turnwire._endpoints.replay import Said
from turnwire._vocabulary.messages import OpaqueMessage, SystemMessage
from turnwire._vocabulary.parts import ToolCall


@dataclass(slots=True)
class Answer:
    call: ToolCall
    content: list[Content]
    is_given: bool = False


@dataclass(slots=True)
class UserTurn:
    content: list[Content]
    wire: list[Any] | None = None
    """What the endpoint made of the turn, for the next request that has it. See `Settled`."""


@dataclass(slots=True)
class AssistantTurn:
    """A message, with one answer for each of its calls, in their order."""

    parts: list[Said]
    answers: list[Answer]
    wire: list[Any] | None = None


Turn: TypeAlias = SystemMessage | UserTurn | AssistantTurn | OpaqueMessage
