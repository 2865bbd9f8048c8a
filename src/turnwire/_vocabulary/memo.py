"""A place for work that is worth keeping, but can always be done again."""

from __future__ import annotations

from turnwire._vocabulary.custody import Custody


class Memo:
    """Holds one value, which is replaced whole so that threads may share it. Copies start empty."""

    __slots__ = ("custody", "value")

    def __init__(self) -> None:
        self.value: object = None
        self.custody = Custody()

    def __reduce__(self) -> tuple[type[Memo], tuple[()]]:
        return Memo, ()
