"""Serve on a free port of the loopback, and print that port."""

from __future__ import annotations

import asyncio
import json
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache

from benchmarks.mock import chat, loop, responses
from benchmarks.script import ITEM_MARK, PATHS, Script

_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_STREAM = re.compile(rb'"stream": ?true')
_CROWD_SECONDS = 120


class Mock:
    def __init__(self) -> None:
        self._waiting: defaultdict[Script, list[asyncio.Event]] = defaultdict(list)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if b"websocket" in head.lower():
                    await loop.serve_socket(head, reader, writer)
                    break
                length = _LENGTH.search(head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                await self._answer(head.split()[1].decode(), body, writer)
                await writer.drain()
        writer.close()

    async def _answer(self, path: str, body: bytes, writer: asyncio.StreamWriter) -> None:
        script, is_chat = Script.find(body), path == PATHS["chat"]
        if script is None and (turns := loop.turns_of(body)):
            turn = body.count(b'"function_call_output"')
            writer.write(_whole("200 OK", loop.answer(turn, turns, len(body))))
        elif script is None or path not in PATHS.values():
            writer.write(_refusal("The request has no script, or is for the wrong endpoint."))
        elif (items := body.count(ITEM_MARK.encode())) != script.items:
            writer.write(_refusal(f"{items} of the history's {script.items} items arrived."))
        elif not _STREAM.search(body):
            writer.write(_document(script, is_chat))
        else:
            await self._stream(script, _chunks(script, is_chat), writer)

    async def _stream(
        self, script: Script, chunks: list[bytes], writer: asyncio.StreamWriter
    ) -> None:
        writer.write(_head("200 OK", "text/event-stream", "transfer-encoding: chunked"))
        if script.crowd > 1:
            await self._gather(script)
        if not script.gap_ms:
            return writer.write(b"".join(chunks))
        for chunk in chunks:
            await asyncio.sleep(script.gap_ms / 1000)
            writer.write(chunk)
            await writer.drain()
        return None

    async def _gather(self, script: Script) -> None:
        waiting, full = self._waiting[script], asyncio.Event()
        waiting.append(full)
        if len(waiting) == script.crowd:
            for event in self._waiting.pop(script):
                event.set()
        await asyncio.wait_for(full.wait(), _CROWD_SECONDS)


@cache
def _chunks(script: Script, is_chat: bool) -> list[bytes]:
    if is_chat:
        events = [b"data: %b\n\n" % _dump(event) for event in chat.events(script)]
        events.append(b"data: [DONE]\n\n")
    else:
        events = [
            b"event: %b\ndata: %b\n\n" % (str(event["type"]).encode(), _dump(event))
            for event in responses.events(script)
        ]
    chunks = [b"%x\r\n%b\r\n" % (len(event), event) for event in events]
    # With the last event, so that a client which stops there can still keep its connection.
    chunks[-1] += b"0\r\n\r\n"
    return chunks


@cache
def _document(script: Script, is_chat: bool) -> bytes:
    return _whole("200 OK", chat.body(script) if is_chat else responses.body(script))


def _refusal(message: str) -> bytes:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    return _whole("400 Bad Request", {"error": error})


def _whole(status: str, value: object) -> bytes:
    data = _dump(value)
    return _head(status, "application/json", f"content-length: {len(data)}") + data


def _head(status: str, content_type: str, framing: str) -> bytes:
    return (
        f"HTTP/1.1 {status}\r\ncontent-type: {content_type}\r\n{framing}\r\n"
        "x-request-id: req_5b1f0c7a92d34e68a0c1f7e3d9b24a86\r\nopenai-processing-ms: 1\r\n\r\n"
    ).encode()


def _dump(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


async def main() -> None:
    server = await asyncio.start_server(Mock().serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
