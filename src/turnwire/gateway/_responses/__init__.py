"""The Open Responses door."""

from __future__ import annotations

from turnwire.gateway._decoding import decode
from turnwire.gateway._door import Door, Surroundings, Writer
from turnwire.gateway._request import Request
from turnwire.gateway._responses.chain import Chain
from turnwire.gateway._responses.request import read_request
from turnwire.gateway._responses.resource import first_resource
from turnwire.gateway._responses.sealing import Seal
from turnwire.gateway._responses.writer import ResponseWriter
from turnwire.gateway._visit import Visit
from turnwire_schemas.open_responses.accept import CreateResponseBody


class _ResponsesDoor:
    path = "/v1/responses"

    def __init__(self, around: Surroundings) -> None:
        self._around = around

    async def read(self, body: bytes, scope: str, visit: Visit) -> tuple[Request, Writer]:
        around = self._around
        wire = decode(body, CreateResponseBody)
        seal = Seal(await around.state.seal_key(), scope)
        request = read_request(wire, around, seal, visit)
        chain = Chain(around, scope, request.messages)
        if wire.previous_response_id:
            request.messages = await chain.follow(wire.previous_response_id) + request.messages
        return request, ResponseWriter(
            first_resource(wire, request),
            chain,
            seal,
            uses_openai_names=around.settings["reasoning_events"] == "openai",
            has_hosted_tools=bool(request.tools.hosted),
        )


def open_door(around: Surroundings) -> Door:
    return _ResponsesDoor(around)
