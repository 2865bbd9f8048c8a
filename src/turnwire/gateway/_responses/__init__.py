"""The Open Responses door."""

from __future__ import annotations

from turnwire._endpoints.from_wire import decode
from turnwire.gateway._context import RequestContext
from turnwire.gateway._frontend import Frontend, Services, Writer
from turnwire.gateway._request import Request
from turnwire.gateway._responses.chain import Chain
from turnwire.gateway._responses.request import read_request
from turnwire.gateway._responses.resource import first_resource
from turnwire.gateway._responses.sealing import Seal
from turnwire.gateway._responses.writer import ResponseWriter
from turnwire_schemas.open_responses.accept import CreateResponseBody


class _ResponsesDoor:
    path = "/v1/responses"

    def __init__(self, services: Services) -> None:
        self._services = services

    async def read(
        self, body: bytes, scope: str, context: RequestContext
    ) -> tuple[Request, Writer]:
        services = self._services
        wire = decode(body, CreateResponseBody)
        seal = Seal(await services.state.seal_key(), scope)
        request = read_request(wire, services, seal, context)
        chain = Chain(services, scope, request.messages)
        if wire.previous_response_id:
            request.messages = await chain.follow(wire.previous_response_id) + request.messages
        return request, ResponseWriter(
            first_resource(wire, request),
            chain,
            seal,
            uses_openai_names=services.settings["reasoning_events"] == "openai",
            has_hosted_tools=bool(request.tools.hosted),
        )


def open_frontend(services: Services) -> Frontend:
    return _ResponsesDoor(services)
