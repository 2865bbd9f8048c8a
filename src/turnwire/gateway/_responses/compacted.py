"""What a compaction item stands for, and its place in a history that comes back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse

from turnwire._vocabulary.messages import Message, SystemMessage
from turnwire._vocabulary.parts import OpaqueItem, Part
from turnwire.gateway._responses.tools import is_declaration


@dataclass(frozen=True, slots=True)
class Compacted(Message):
    messages: Sequence[Message]
    """The standing messages, the summary, and then what was too recent to summarise."""
    replaces: bool
    """The gateway chose to compact, and so the client may still send what was summarised."""


def is_compaction(part: Part) -> bool:
    return isinstance(part, OpaqueItem) and part.type == "compaction"


def is_standing(message: Message) -> bool:
    """Instructions and tools hold for the whole conversation, and are never summarised."""
    return isinstance(message, SystemMessage) or is_declaration(message)


def expand(history: Sequence[Message]) -> list[Message]:
    expanded: list[Message] = []
    for message in history:
        if not isinstance(message, Compacted):
            expanded.append(message)
            continue
        standing = list(filter(is_standing, expanded))
        # The instructions or tools that a client has kept are newer than the item's.
        kept = set(map(type, standing))
        restored = [m for m in message.messages if is_standing(m) and type(m) not in kept]
        rest = filterfalse(is_standing, message.messages)
        expanded = [*restored, *(standing if message.replaces else expanded), *rest]
    return expanded
