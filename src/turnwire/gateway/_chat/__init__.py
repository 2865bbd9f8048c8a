"""The legacy Chat door. To remove it, delete this folder and its line in `FRONTENDS`."""

from __future__ import annotations

from turnwire._endpoints.from_wire import decode
from turnwire.gateway._chat.memory import Memory
from turnwire.gateway._chat.request import read_request
from turnwire.gateway._chat.writer import CompletionWriter
from turnwire.gateway._context import RequestContext, log
from turnwire.gateway._frontend import Frontend, Services, Writer
from turnwire.gateway._request import Request
from turnwire_schemas.chat.accept import CreateChatCompletionRequest


class _ChatDoor:
    path = "/v1/chat/completions"

    def __init__(self, services: Services) -> None:
        self._services = services

    async def read(
        self, body: bytes, scope: str, context: RequestContext
    ) -> tuple[Request, Writer]:
        wire = decode(body, CreateChatCompletionRequest)
        request = read_request(wire, self._services, context)
        memory = Memory(self._services.state, scope)
        request.messages = await memory.restore(request.messages)
        sends_usage = bool(wire.stream_options and wire.stream_options.include_usage)
        return request, CompletionWriter(request.model, memory, sends_usage=sends_usage)


def open_frontend(services: Services) -> Frontend:
    log.warning(
        "The legacy Chat Completions route, %s, is on. Move its clients to /v1/responses.",
        _ChatDoor.path,
    )
    return _ChatDoor(services)
