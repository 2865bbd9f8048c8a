"""What the runs on one conversation must know of each other. None of it is saved."""

from __future__ import annotations

import threading
from typing import Protocol

from turnwire._vocabulary.messages import AssistantMessage


class Holder(Protocol):
    def give_way(self) -> bool:
        """Stop for good and return True, unless the run is at work."""


class Custody:
    """A conversation has one run at a time.

    Attributes:
        holder: That run.
        reply: The last reply whose calls a run took up.
        begun: The positions of its calls whose function has begun.
        is_witnessed: A run saw that reply arrive, so no other call of it can have begun.
    """

    __slots__ = ("begun", "holder", "is_witnessed", "lock", "reply")

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holder: Holder | None = None
        self.reply: AssistantMessage | None = None
        self.begun: set[int] = set()
        self.is_witnessed = False
