"""The legacy Chat Completions door. To remove it, delete this folder and its line in `DOORS`."""

from __future__ import annotations

from turnwire.gateway._chat.memory import Memory
from turnwire.gateway._chat.request import read_request
from turnwire.gateway._chat.writer import CompletionWriter
from turnwire.gateway._decoding import decode
from turnwire.gateway._door import Door, Surroundings, Writer
from turnwire.gateway._request import Request
from turnwire.gateway._visit import Visit, log
from turnwire_schemas.chat.accept import CreateChatCompletionRequest


class _ChatDoor:
    path = "/v1/chat/completions"

    def __init__(self, around: Surroundings) -> None:
        self._around = around

    async def read(self, body: bytes, scope: str, visit: Visit) -> tuple[Request, Writer]:
        wire = decode(body, CreateChatCompletionRequest)
        request = read_request(wire, self._around, visit)
        memory = Memory(self._around.state, scope)
        request.messages = await memory.restore(request.messages)
        sends_usage = bool(wire.stream_options and wire.stream_options.include_usage)
        return request, CompletionWriter(request.model, memory, sends_usage=sends_usage)


def open_door(around: Surroundings) -> Door:
    log.warning(
        "The legacy Chat Completions route, %s, is on. Move its clients to /v1/responses.",
        _ChatDoor.path,
    )
    return _ChatDoor(around)
