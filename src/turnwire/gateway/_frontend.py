"""What a frontend, or door, is: a route that reads one wire form and writes it back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Protocol

from turnwire._vocabulary.events import Event
from turnwire._vocabulary.messages import StopReason
from turnwire._vocabulary.reply import Reply
from turnwire.gateway._context import RequestContext
from turnwire.gateway._failure import Failure
from turnwire.gateway._policy import Policy
from turnwire.gateway._request import Request
from turnwire.gateway._settings import Settings
from turnwire.gateway._store.state import State

FRONTENDS = {
    "responses": "turnwire.gateway._responses",
    "chat_completions": "turnwire.gateway._chat",
}
"""By its switch, the package of each. It has `open_frontend`, and is imported only if it is on."""


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    policy: Policy
    state: State


class Writer(Protocol):
    """Writes one answer: as `whole`, or else as a stream whose bytes gather in `out`."""

    out: bytearray

    async def whole(self, reply: Reply) -> object: ...

    def begin(self) -> None: ...

    def feed(self, event: Event) -> None: ...

    def heartbeat(self) -> None: ...

    async def finish(self, reply: Reply) -> None: ...

    def fail(self, failure: Failure) -> None: ...


class Frontend(Protocol):
    path: str

    async def read(
        self, body: bytes, scope: str, context: RequestContext
    ) -> tuple[Request, Writer]: ...


def cut_short(reply: Reply) -> Literal["max_output_tokens", "content_filter", "unknown"] | None:
    """Say why a reply is not whole. A refusal in the model's own words is whole."""
    if reply.stop_reason is StopReason.MAX_TOKENS:
        return "max_output_tokens"
    if reply.stop_reason is StopReason.REFUSAL and reply.refusal is None:
        return "content_filter"
    # Chat servers have many words for a plain end, but with calls a plain end is `tool_use`.
    is_early = reply.endpoint == "responses" or reply.tool_calls
    is_unknown = reply.stop_reason is StopReason.UNKNOWN and is_early
    return "unknown" if is_unknown else None
