"""The floor: a socket and the standard `json`. It trusts the mock, and checks nothing."""

from __future__ import annotations

import asyncio
import json
import socket
from typing import Any
from urllib.parse import urlsplit

from benchmarks.contestants import Heard, Setting
from benchmarks.history import wire_history
from benchmarks.script import MODEL, PATHS

_READ_SIZE = 64 * 1024


class _Exchange:
    """A request's bytes, and what is made of the answer's."""

    def __init__(self, is_chat: bool, history: list[Any], *, stream: bool) -> None:
        path, field = (PATHS["chat"], "messages") if is_chat else (PATHS["responses"], "input")
        body = json.dumps({"model": MODEL, field: history, "stream": stream}).encode()
        head = f"POST {path} HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n"
        self.request = head.encode() + body
        self.deltas: list[str] = []
        self._is_chat = is_chat
        self._stream = stream
        self._rest = b""

    def feed(self, data: bytes) -> bool:
        """Return whether more is to come."""
        if not data:
            raise ConnectionError("The mock hung up.")
        if not self._stream:
            self._rest += data
            return not self._rest.endswith(b"}")
        # The mock never splits an event over two chunks, so their framing is only more lines.
        *events, self._rest = (self._rest + data).split(b"\n\n")
        for event in events:
            text = event.partition(b"data: ")[2].decode()
            if text == "[DONE]":
                continue
            value = json.loads(text)
            if self._is_chat:
                if value["choices"]:
                    self.deltas.append(value["choices"][0]["delta"].get("content", ""))
            elif "delta" in value:
                self.deltas.append(value["delta"])
        return self._rest != b"\r\n0\r\n\r\n"

    def heard(self) -> Heard:
        return Heard(self.deltas, "".join(self.deltas))

    def text(self) -> str:
        reply = json.loads(self._rest.partition(b"\r\n\r\n")[2])
        if self._is_chat:
            return str(reply["choices"][0]["message"]["content"])
        return str(reply["output"][0]["content"][0]["text"])


class _Calls:
    def __init__(self, setting: Setting) -> None:
        self._address = ("127.0.0.1", urlsplit(setting.url).port or 0)
        self._is_chat = setting.endpoint == "chat"
        self._history = wire_history(setting.endpoint, setting.script)

    def _streamed(self, prompt: str) -> _Exchange:
        return _Exchange(self._is_chat, [{"role": "user", "content": prompt}], stream=True)

    def _whole(self) -> _Exchange:
        return _Exchange(self._is_chat, self._history, stream=False)


class BlockingContestant(_Calls):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._socket = socket.create_connection(self._address)

    def stream(self, prompt: str) -> Heard:
        return self._run(self._streamed(prompt)).heard()

    def send(self) -> str:
        return self._run(self._whole()).text()

    def close(self) -> None:
        self._socket.close()

    def _run(self, exchange: _Exchange) -> _Exchange:
        self._socket.sendall(exchange.request)
        while exchange.feed(self._socket.recv(_READ_SIZE)):
            pass
        return exchange


class AsyncContestant(_Calls):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def stream(self, prompt: str) -> Heard:
        return (await self._run(self._streamed(prompt))).heard()

    async def send(self) -> str:
        return (await self._run(self._whole())).text()

    async def close(self) -> None:
        for _, writer in self._idle:
            writer.close()

    async def _run(self, exchange: _Exchange) -> _Exchange:
        if self._idle:
            reader, writer = self._idle.pop()
        else:
            reader, writer = await asyncio.open_connection(*self._address)
            # asyncio's own size costs an mmap for each read, which would raise the floor.
            writer.transport.max_size = _READ_SIZE  # type: ignore[attr-defined]
        writer.write(exchange.request)
        while exchange.feed(await reader.read(_READ_SIZE)):
            pass
        self._idle.append((reader, writer))
        return exchange
