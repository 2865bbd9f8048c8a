"""Log probabilities, which every wire type spells alike."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

from turnwire._vocabulary.reply import Logprob


class _Token(Protocol):
    token: str | None
    logprob: float | None


def read_logprobs(tokens: Iterable[_Token] | None) -> list[Logprob]:
    return [
        Logprob(
            entry.token or "",
            entry.logprob,
            tuple(read_logprobs(getattr(entry, "top_logprobs", None))),
        )
        for entry in tokens or ()
        if entry.logprob is not None
    ]
