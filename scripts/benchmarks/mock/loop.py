"""A tool loop, over HTTP or a WebSocket. Each turn reports its request's bytes as input tokens."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterator
from typing import cast

from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from benchmarks.history import TOOL, one_round
from benchmarks.mock import responses
from benchmarks.mock.responses import Json
from benchmarks.script import Script

_TURNS = re.compile(rb"Loop turns=(\d+)\.")


def turns_of(body: bytes) -> int | None:
    found = _TURNS.search(body)
    return int(found[1]) if found else None


def answer(turn: int, turns: int, size: int) -> Json:
    """Return the response to a request that holds `turn` results."""
    each = one_round(turn)
    call: Json = {"type": "function_call", "id": f"fc_{turn}", "status": "completed"}
    call |= {"call_id": each.call_id, "name": TOOL, "arguments": each.arguments}
    response = responses.body(Script(deltas=1))
    usage = {"input_tokens": size, "output_tokens": 1}
    output = [each.reasoning, call] if turn < turns - 1 else response["output"]
    return response | {"id": f"resp_{turn}", "output": output, "usage": usage}


def _events(response: Json) -> Iterator[Json]:
    started = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": started}
    yield {"type": "response.in_progress", "response": started}
    for index, item in enumerate(cast("list[Json]", response["output"])):
        arguments, place = str(item.get("arguments", "")), {"output_index": index}
        begun = item | {"arguments": ""} if arguments else item
        yield {"type": "response.output_item.added", **place, "item": begun}
        if arguments:
            for start in range(0, len(arguments), 16):
                delta = {"item_id": item["id"], "delta": arguments[start : start + 16]}
                yield {"type": "response.function_call_arguments.delta", **place, **delta}
            yield {"type": "response.function_call_arguments.done", **place, "arguments": arguments}
        yield {"type": "response.output_item.done", **place, "item": item}
    yield {"type": "response.completed", "response": response}


async def serve_socket(
    head: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    protocol, turn, turns, data = ServerProtocol(), 0, 0, head
    while data:
        protocol.receive_data(data)
        for event in protocol.events_received():
            if isinstance(event, Request):
                protocol.send_response(protocol.accept(event))
            elif isinstance(event, Frame) and event.opcode is Opcode.TEXT:
                body = bytes(event.data)
                is_next = json.loads(body).get("previous_response_id") == f"resp_{turn}"
                results = body.count(b'"function_call_output"')
                turn, turns = (turn + results, turns) if is_next else (results, turns_of(body) or 0)
                for number, fields in enumerate(_events(answer(turn, turns, len(body)))):
                    text = json.dumps(fields | {"sequence_number": number}, separators=(",", ":"))
                    protocol.send_text(text.encode())
        writer.write(b"".join(protocol.data_to_send()))
        data = await reader.read(65536)
