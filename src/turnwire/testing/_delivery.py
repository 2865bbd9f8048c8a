"""An HTTP answer as plain data, which the socket and the in-process transport both play."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol


@dataclass(frozen=True, slots=True)
class Delivery:
    status: int | None
    """None if the ending comes before the headers."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """With lower-case names. Without a `content-length`, the body is sent chunked."""
    chunks: Sequence[bytes] = ()
    ending: Literal["end", "drop", "stall"] = "end"
    pace: float = 0
    """Seconds between chunks."""
    keep_alive: float | None = None
    """Seconds between fillers during a stall."""
    filler: bytes = b""


class Backend(Protocol):
    """The server without its I/O."""

    @property
    def closed(self) -> bool: ...

    def answer(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
        frame: Mapping[str, object] | None = None,
    ) -> Delivery: ...

    def takes_upgrade(self, path: str, headers: Mapping[str, str]) -> bool: ...

    def note_hangup(self) -> None: ...
