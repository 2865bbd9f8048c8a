"""A reply while it arrives. Both endpoints write to it, and it makes the events."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from turnwire._endpoints.notices import Notices
from turnwire._vocabulary.codec.json_text import mend_surrogates
from turnwire._vocabulary.events import (
    ArgumentsDelta,
    Event,
    PartEnd,
    PartStart,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
)
from turnwire._vocabulary.messages import AssistantMessage, StopReason
from turnwire._vocabulary.parts import OpaqueItem, Origin, Part, Reasoning, Refusal, Text, ToolCall
from turnwire._vocabulary.reply import Usage

if TYPE_CHECKING:
    from turnwire._vocabulary.reply import WireResponse

NO_USAGE = Usage()
_SURROGATE = re.compile("[\ud800-\udfff]")
_DELTAS: dict[type[Part], type[TextDelta | RefusalDelta | ArgumentsDelta]] = {
    Refusal: RefusalDelta,
    ToolCall: ArgumentsDelta,
}


class OpenPart:
    """A part that grows by deltas."""

    __slots__ = ("_delta", "_half", "index", "is_ended", "out", "part", "pieces", "rank", "summary")

    def __init__(self, part: Part, index: int, rank: float, out: list[Event]) -> None:
        self.part = part
        self.index = index
        self.rank = rank
        """Its place in the message, which a later event may correct."""
        self.out = out
        self.is_ended = False
        self.pieces: list[str] = []
        self.summary: dict[int, list[str]] = {}
        self._delta = _DELTAS.get(type(part), TextDelta)
        self._half = ""

    def write(self, text: str) -> None:
        """Add text, a refusal or arguments."""
        if self._half or not text.isascii():
            text = self.whole_characters(text)
        if text:
            self.pieces.append(text)
            self.out.append(self._delta(text, index=self.index))

    def whole_characters(self, text: str) -> str:
        """Hold back half a surrogate pair until its other half arrives."""
        if not self._half and not _SURROGATE.search(text):
            return text
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return mend_surrogates(text)

    def so_far(self) -> Part:
        part = self.part
        if self.is_ended:
            return part
        if isinstance(part, Text | Refusal):
            return replace(part, text="".join(self.pieces))
        if isinstance(part, ToolCall):
            return replace(part, arguments="".join(self.pieces))
        if isinstance(part, Reasoning):
            summary = tuple("".join(pieces) for pieces in self.summary.values())
            return replace(part, text="".join(self.pieces), summary=summary)
        return part

    def flush(self) -> None:
        if self._half and not isinstance(self.part, Reasoning):
            self._half = ""
            self.write("\ufffd")


class Draft:
    def __init__(self, origin: Origin, *, show_reasoning: bool) -> None:
        self.origin = origin
        self.events: list[Event] = []
        self.notices = Notices()
        self.model: str | None = None
        self.usage = NO_USAGE
        self.stop_reason = StopReason.UNKNOWN
        self.wire: WireResponse | None = None
        self._show_reasoning = show_reasoning
        self._parts: list[OpenPart] = []
        self._speakers: deque[OpenPart] = deque()

    def start(self, part: Part, rank: float) -> OpenPart:
        # Text parts take turns, so that their deltas join to the reply's text even when a server
        # interleaves them: the events of a later one wait until the earlier one ends.
        waits = isinstance(part, Text) and bool(self._speakers)
        opened = OpenPart(part, len(self._parts), rank, [] if waits else self.events)
        self._parts.append(opened)
        if isinstance(part, Text):
            self._speakers.append(opened)
        opened.out.append(PartStart(index=opened.index, part=part))
        return opened

    def think(
        self, opened: OpenPart, text: str, kind: Literal["summary", "raw"], section: int = 0
    ) -> None:
        if text := opened.whole_characters(text):
            (opened.pieces if kind == "raw" else opened.summary.setdefault(section, [])).append(
                text
            )
            if self._show_reasoning:
                opened.out.append(
                    ReasoningDelta(text, index=opened.index, kind=kind, section=section)
                )

    def end(self, opened: OpenPart, part: Part | None = None) -> None:
        """End a part, as `part` or else as its deltas left it."""
        opened.flush()
        opened.part = opened.so_far() if part is None else part
        opened.is_ended = True
        opened.pieces = []
        opened.out.append(PartEnd(index=opened.index, part=opened.part))
        while self._speakers and self._speakers[0].is_ended:
            self._speakers.popleft()
            if self._speakers:
                self.events += self._speakers[0].out
                self._speakers[0].out = self.events

    def take_events(self) -> list[Event]:
        """Return the events since the last time. Open parts keep writing to the same list."""
        events = self.events.copy()
        self.events.clear()
        return events

    @property
    def has_calls(self) -> bool:
        """Whether anything waits for the client."""
        parts = (opened.part for opened in self._parts)
        return any(
            isinstance(part, ToolCall) or (isinstance(part, OpaqueItem) and part.pending_id)
            for part in parts
        )

    def message(self) -> AssistantMessage:
        # Whatever their ranks, texts stay in the order in which their deltas were handed out.
        texts = (opened for opened in self._parts if isinstance(opened.part, Text))
        parts = [
            (next(texts) if isinstance(opened.part, Text) else opened).so_far()
            for opened in sorted(self._parts, key=lambda opened: opened.rank)
        ]
        stop_reason = self.stop_reason
        if stop_reason is StopReason.END_TURN and any(isinstance(p, Refusal) for p in parts):
            stop_reason = StopReason.REFUSAL
        return AssistantMessage(*parts, stop_reason=stop_reason)
