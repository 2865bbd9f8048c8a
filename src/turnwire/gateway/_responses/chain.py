"""`previous_response_id`. A record holds one response's own input and output, and its parent."""

from __future__ import annotations

import re

from turnwire._endpoints.from_wire import WireFault
from turnwire._vocabulary.messages import AssistantMessage, Message
from turnwire.gateway._failure import Failure
from turnwire.gateway._frontend import Services
from turnwire.gateway._store.state import read_messages

_PARAM = "previous_response_id"
_RESPONSE_ID = re.compile("resp_[0-9a-f]{32}")


class Chain:
    def __init__(self, services: Services, scope: str, new_input: list[Message]) -> None:
        self._services = services
        self._scope = scope
        self._input = new_input
        self._earlier: list[str] = []

    async def follow(self, id: str) -> list[Message]:
        """Return all the input and output up to and including that response."""
        settings, state = self._services.settings, self._services.state
        limit, size = settings["max_chain"], settings["max_body_bytes"]
        records = await state.chain(self._scope, id, limit) if _RESPONSE_ID.fullmatch(id) else []
        if len(records) >= limit or sum(len(record.value) for record in records) > size:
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
            raise Failure(404, "previous_response_not_found", message, param=_PARAM)
        self._earlier = [record.key for record in records]
        return [message for record in reversed(records) for message in read_messages(record.value)]

    async def extend(self, id: str, output: AssistantMessage) -> None:
        """Store a response. Those before it must now last as long as it does."""
        parent = self._earlier[0] if self._earlier else None
        entry = {id: [*self._input, output]}
        await self._services.state.put(self._scope, entry, parent=parent, renew=self._earlier)
