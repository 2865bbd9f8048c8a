"""A history as the endpoints take it: each tool result stands with its call."""

from __future__ import annotations

from typing import Any, TypeAlias

from msgspec import Struct

from turnwire._endpoints.content import Content
from turnwire._endpoints.history.replay import AssistantPart
from turnwire._vocabulary.messages import OpaqueMessage, SystemMessage
from turnwire._vocabulary.parts import ToolCall


class Answer(Struct, gc=False):
    call: ToolCall
    content: list[Content]


class UserTurn(Struct, gc=False):
    content: list[Content]
    wire: list[Any] | None = None
    """What the endpoint made of the turn, for the next request that has it."""


class AssistantTurn(Struct, gc=False):
    """A message, with the answers to its calls in their order. Answers may also stand alone."""

    parts: list[AssistantPart]
    answers: list[Answer]
    wire: list[Any] | None = None


Turn: TypeAlias = SystemMessage | UserTurn | AssistantTurn | OpaqueMessage
