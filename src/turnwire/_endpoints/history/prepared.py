"""An agent resends its whole history on every turn. Only the new messages need any work."""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import NamedTuple

import msgspec

from turnwire._endpoints.history.turns import AssistantTurn, Turn
from turnwire._vocabulary.codec.json_text import JsonObject
from turnwire._vocabulary.messages import Message, OpaqueMessage
from turnwire._vocabulary.parts import Text, ToolCall


class Settled(NamedTuple):
    """Messages that needed no repair and wait for nothing, so that no later one can change them.

    Attributes:
        server: Where the turns go. They suit no other place.
        items: The dicts in the messages: all that can change in place.
        copies: Those dicts as they were.
    """

    server: object
    messages: list[Message]
    turns: list[Turn]
    call_ids: Set[str]
    items: list[JsonObject]
    copies: list[object]

    @classmethod
    def start_of(cls, messages: list[Message], server: object, kept: object) -> Settled:
        """Return `kept` if these messages still begin with it, or else an empty start."""
        if (
            isinstance(kept, Settled)
            and kept.server == server
            and kept.messages == messages[: len(kept.messages)]
            and kept.items == kept.copies
        ):
            return kept
        return cls(server, [], [], frozenset(), [], [])

    def grown(
        self, messages: list[Message], turns: list[Turn], call_ids: Set[str]
    ) -> Settled | None:
        items = list(_items(turns[len(self.turns) :]))
        try:
            copies = msgspec.to_builtins(items)
        except (TypeError, ValueError, RecursionError):
            return None
        return Settled(
            self.server, messages, turns, call_ids, self.items + items, self.copies + copies
        )


def _items(turns: list[Turn]) -> Iterator[JsonObject]:
    for turn in turns:
        if isinstance(turn, AssistantTurn):
            for part in turn.parts:
                if isinstance(part, ToolCall):
                    if part.caller is not None:
                        yield part.caller
                elif not isinstance(part, Text):
                    yield part.item
        elif isinstance(turn, OpaqueMessage):
            yield turn.item
