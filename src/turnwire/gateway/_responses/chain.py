"""`previous_response_id`. A record holds one response's own input and output, and its parent."""

from __future__ import annotations

from collections.abc import Sequence

from turnwire._endpoints.from_wire import WireFault
from turnwire._vocabulary.messages import Message
from turnwire.gateway._failure import Failure
from turnwire.gateway._load import Load, in_proportion
from turnwire.gateway._responses.archive import RESPONSE_ID
from turnwire.gateway._responses.socket_memory import Lane
from turnwire.gateway._runtime import Runtime
from turnwire.gateway._store.interface import Record
from turnwire.gateway._store.state import read_messages, write_messages

_PARAM = "previous_response_id"


class Chain:
    """On a WebSocket, the records that may not be stored are the connection's, in `lane`."""

    def __init__(self, runtime: Runtime, scope: str, load: Load, lane: Lane | None) -> None:
        self._runtime = runtime
        self._scope = scope
        self._load = load
        self._lane = lane
        self._parent: str | None = None
        self._stored: list[str] = []
        self._unstored: list[Record] = []

    async def follow(self, id: str) -> list[Message]:
        """Return all the input and output up to and including that response."""
        settings = self._runtime.settings
        limit, size = settings["max_chain"], settings["max_body_bytes"]
        records = await self._walk(id, limit) if RESPONSE_ID.fullmatch(id) else []
        held = sum(len(record.value) for record in records)
        if len(records) >= limit or held > size:
            message = (
                f"A chain holds at most {limit} responses and {size} bytes. Start another, with "
                "as much of the history as you need."
            )
            raise WireFault(_PARAM, message, "response_chain_too_long")
        if not records or records[-1].parent is not None:
            message = (
                f"The previous response {id[:64]!r} was not found. It has expired, or was not "
                "stored for this token. Send the whole conversation instead."
            )
            status = 404 if self._lane is None else 400
            raise Failure(status, "previous_response_not_found", message, param=_PARAM)
        self._parent = id
        self._load.add(held)
        return await in_proportion(held, _history, records)

    @property
    def may_be_stored(self) -> bool:
        """What follows from a response that was not stored could give its content away."""
        return not self._unstored

    @property
    def has_connection(self) -> bool:
        return self._lane is not None

    def restart(self) -> None:
        """Make the next record the first."""
        self._parent, self._stored, self._unstored = None, [], []

    async def store(
        self, id: str, messages: Sequence[Message], beside: Sequence[Record], renew: Sequence[str]
    ) -> None:
        """Store a response. Those before it must now last as long as it does."""
        records = [await self._record(id, messages), *beside]
        await self._runtime.state.put(self._scope, records, renew=[*self._stored, *renew])
        if self._lane is not None:
            self._lane.keep([])

    async def remember(self, id: str, messages: Sequence[Message]) -> None:
        """Let the connection, and nothing else, continue a response."""
        if self._lane is not None:
            self._lane.keep([await self._record(id, messages), *self._unstored])

    async def _record(self, id: str, messages: Sequence[Message]) -> Record:
        value = await in_proportion(self._load.size, write_messages, messages)
        return Record(id, value, self._parent)

    async def _walk(self, id: str, limit: int) -> list[Record]:
        following: str | None = id
        while following and self._lane and (held := self._lane.find(following)):
            self._unstored.append(held)
            following = held.parent
        stored = await self._runtime.state.chain(self._scope, following, limit) if following else []
        self._stored = [record.key for record in stored]
        return [*self._unstored, *stored]


def _history(records: Sequence[Record]) -> list[Message]:
    return [message for record in reversed(records) for message in read_messages(record.value)]
