"""What the mock should answer. It travels as the prompt, which every contestant passes on."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Literal

Endpoint = Literal["responses", "chat"]
ENDPOINTS: dict[Endpoint, str] = {"responses": "Responses", "chat": "Chat"}
PATHS: dict[Endpoint, str] = {
    "responses": "/only-responses/v1/responses",
    "chat": "/only-chat/v1/chat/completions",
}
"""Each endpoint has a base URL of its own, so that no contestant can switch to the other."""
MODEL = "gpt-5"
"""A reasoning model that every contestant knows."""
KEY = "sk-benchmark-only-0123456789abcdef"
ITEM_MARK = "~item~"
"""Stands once in each item of a history, so that the mock can count those that arrive."""

_PROMPT = re.compile(rb"Answer (text|call) deltas=(\d+) gap_ms=(\d+) crowd=(\d+) items=(\d+)\.")
_TOKENS = re.findall(
    r"\s*\w{1,7}|\s*\W",
    "The harbour in Tromsø stays open through the winter, because a warm current follows the "
    'coast. Locals call it "mild" at 3 °C, and most visitors disagree.\n\nBring a coat, gloves '
    "and boots with a good grip; the pavements are heated only in the centre of the town. ",
)
ARGUMENT_BYTES = 50
"""The size of one delta of a call's arguments."""


@dataclass(frozen=True)
class Script:
    """One answer.

    Attributes:
        gap_ms: The pause after each event. With none, they are all written at once.
        crowd: The deltas wait until this many streams are open.
        items: The mock refuses a request whose history has any other length.
    """

    kind: str = "text"
    deltas: int = 20
    gap_ms: int = 0
    crowd: int = 1
    items: int = 0

    @property
    def prompt(self) -> str:
        return (
            f"Answer {self.kind} deltas={self.deltas} gap_ms={self.gap_ms} "
            f"crowd={self.crowd} items={self.items}."
        )

    @classmethod
    def find(cls, body: bytes) -> Script | None:
        found = _PROMPT.search(body)
        return found and cls(found[1].decode(), *map(int, found.groups()[1:]))

    def pieces(self) -> list[str]:
        if self.kind == "text":
            return list(islice(cycle(_TOKENS), self.deltas))
        lines = (f"line {n}".ljust(ARGUMENT_BYTES - 2, ".") + r"\n" for n in range(self.deltas - 2))
        return ['{"content":"', *lines, '"}']
