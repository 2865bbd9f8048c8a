"""A backend's summary of a conversation. An agent is asked for it as for an ordinary answer."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from turnwire._vocabulary.messages import StopReason, UserMessage
from turnwire._vocabulary.reply import Reply, Usage
from turnwire.gateway._failure import Failure
from turnwire.gateway._request import Request

_INSTRUCTION = (
    "Summarise the conversation so far for someone who will carry it on and cannot see it. Keep "
    "the goal, the decisions, the facts and results that still matter, and what is left to do. "
    "Write only the summary."
)


class Summary(NamedTuple):
    text: str
    usage: Usage


def with_instruction(request: Request) -> Request:
    return replace(request, messages=[*request.messages, UserMessage(_INSTRUCTION)])


def summary_of(reply: Reply) -> Summary:
    if reply.stop_reason in (StopReason.MAX_TOKENS, StopReason.REFUSAL) or not reply.text.strip():
        raise no_summary()
    return Summary(reply.text, reply.usage)


def no_summary() -> Failure:
    message = "The summary was empty, refused or cut off, so nothing was compacted. Try again."
    return Failure(502, "server_error", message, cause="no summary")
