"""Server-sent events, on bytes: text-based splitters also break lines at U+2028."""

from __future__ import annotations

import re

_KEEP_ALIVE_NAMES = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")
_CR = ord("\r")  # as a number: to look for `bytes`, `in` first raises and drops a TypeError
_USUAL_EVENT = re.compile(rb"(?:event: response\.[^\n]*+\n)?data: (\{[^\n]++)")


class ErrorData(bytes):
    """The data of an event that is named `error`, whatever it holds."""


class SseDecoder:
    """Takes bytes split anywhere, and returns the data of each finished event."""

    __slots__ = ("_after_cr", "unfinished")

    def __init__(self) -> None:
        self.unfinished = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or _CR in chunk:
            chunk = self._with_plain_newlines(chunk)
        if unfinished := self.unfinished:
            # Only the new bytes are searched, so that a long event costs linear time.
            searched = len(unfinished) - 1
            unfinished += chunk
            if unfinished.find(b"\n\n", searched) < 0:
                return []
            chunk = bytes(unfinished)
            unfinished.clear()
        blocks = chunk.split(b"\n\n")
        if rest := blocks.pop():
            unfinished += rest
        events = []
        for block in blocks:
            if usual := _USUAL_EVENT.fullmatch(block):
                events.append(usual[1])
            elif data := _parse(block):
                events.append(data)
        return events

    def finish(self) -> bytes:
        """Return the data of an event that the end of the stream left open. It may be cut."""
        return _parse(bytes(self.unfinished))

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _parse(block: bytes) -> bytes:
    name, lines = b"", []
    for line in block.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == b"error":  # not in the standard, but older llama.cpp fails this way
            return ErrorData(value.strip())
        elif line.startswith(b"{") and not lines:  # a server's error handler knows nothing of SSE
            lines.append(block[block.index(line) :])
            break
    data = b"\n".join(lines).strip()
    if name == b"error":
        return ErrorData(data or b"{}")
    return b"" if name in _KEEP_ALIVE_NAMES else data
