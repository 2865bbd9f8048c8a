"""Showing a model's answer, and saying so when it is not a whole one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict

from turnwire import Event, ReasoningDelta, Reply, StopReason, TextDelta
from turnwire._cli.terminal import Flow
from turnwire._cli.wording import notice_record

NOT_WHOLE = 3
"""The exit status for a reply that arrived, but is no whole answer."""


def show(events: Iterable[Event]) -> None:
    """Write text to standard output and reasoning to standard error, as they arrive."""
    with Flow() as answer, Flow(err=True, dim=True) as reasoning:
        section = None
        for event in events:
            if isinstance(event, TextDelta):
                reasoning.end_line()
                answer.write(event.text)
            elif isinstance(event, ReasoningDelta):
                if section != (section := (event.index, event.kind, event.section)):
                    reasoning.end_line()
                reasoning.write(event.text)


def shortfall(reply: Reply) -> str | None:
    """Say why a reply is not a whole answer, or return None if it is one."""
    if reply.refusal:
        return f"The model refused: {reply.refusal}"
    if reply.stop_reason is StopReason.REFUSAL:
        return "A content filter stopped the answer."
    if reply.stop_reason is StopReason.MAX_TOKENS:
        return "The token limit cut the answer off. Raise --max-output-tokens, or ask for less."
    if reply.tool_calls or reply.pending:
        return "The model asked for a tool in place of an answer, and none is offered here."
    if reply.stop_reason is not StopReason.END_TURN:
        return "The server did not say that the model had finished, so the answer may be cut off."
    return None if reply.text.strip() else "The model's answer is empty."


def as_record(reply: Reply) -> dict[str, object]:
    return {
        "text": reply.text,
        "refusal": reply.refusal,
        "stop_reason": reply.stop_reason,
        "model": reply.model,
        "endpoint": reply.endpoint,
        "request_id": reply.request_id,
        "usage": asdict(reply.usage),
        "citations": [asdict(citation) for citation in reply.citations],
        "notices": [notice_record(notice) for notice in reply.notices],
    }
