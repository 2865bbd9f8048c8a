"""Carrying a backend's events to a client.

One task pumps events into the writer's buffer. The request's own task sends whatever has gathered
each time that the pump has to wait, so events that arrive together leave together.
"""

from __future__ import annotations

import asyncio
from contextlib import aclosing, suppress
from time import monotonic

from starlette.types import Receive, Send

from turnwire._vocabulary.codec.json_text import dump_json
from turnwire._vocabulary.events import ReplyEnd
from turnwire.gateway._backends import Events
from turnwire.gateway._context import RequestContext
from turnwire.gateway._failure import Failure, internal
from turnwire.gateway._frontend import Writer

_HIGH_WATER = 64 * 1024
_COMMIT_SECONDS = 9.5
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
# Some clients split lines at these. They occur only inside JSON strings, where an escape will do.
_LINE_BREAKS = [(mark.encode(), rb"\u%04x" % ord(mark)) for mark in "\u2028\u2029\x85"]


async def send_json(send: Send, context: RequestContext, status: int, value: object) -> None:
    body = _escaped(dump_json(value))
    headers = {"content-type": "application/json", "content-length": str(len(body))}
    await _start(send, context, status, headers)
    await send({"type": "http.response.body", "body": body})


async def send_failure(send: Send, context: RequestContext, failure: Failure) -> None:
    context.fail(failure)
    await send_json(send, context, failure.status, failure.body())


class Relay:
    def __init__(
        self, writer: Writer, context: RequestContext, send: Send, *, stream: bool, heartbeat: float
    ) -> None:
        self._writer = writer
        self._context = context
        self._send = send
        self._is_stream = stream
        self._heartbeat = heartbeat
        self._loop = asyncio.get_running_loop()
        self._is_committed = self._is_over = self._has_hung_up = False
        self._whole: object = None
        self._failure: Failure | None = None
        self._news: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._last_sent = 0.0

    async def run(self, events: Events, receive: Receive) -> None:
        pump = self._loop.create_task(self._pump(events))
        watch = self._loop.create_task(self._watch(receive, pump))
        if self._is_stream:
            due = self._context.started + min(self._heartbeat, _COMMIT_SECONDS)
            self._timer = self._loop.call_later(due - monotonic(), self._break_silence)
        try:
            await self._deliver()
        except OSError:  # how some servers say that the client has gone
            self._context.outcome = "disconnected"
        except asyncio.CancelledError:
            pump.cancel()
            await self._say_goodbye()
            raise
        finally:
            watch.cancel()
            if self._timer is not None:
                self._timer.cancel()
            if not self._has_hung_up:
                pump.cancel()
        if not pump.done():
            await asyncio.wait([pump])

    async def _pump(self, events: Events) -> None:
        writer, context, is_stream = self._writer, self._context, self._is_stream
        out, feed, reply = writer.out, writer.feed, None
        try:
            async with aclosing(events):
                async for event in events:
                    if type(event) is ReplyEnd:
                        reply = event.reply
                    elif is_stream:
                        if not self._is_committed:
                            self._commit()
                        feed(event)
                        if self._news is not None and out:
                            self._wake()
                        if len(out) > _HIGH_WATER:
                            self._room = self._loop.create_future()
                            await self._room
            assert reply is not None, "a backend ends with a reply or an error"
            context.usage = reply.usage
            if is_stream:
                self._commit()
                await writer.finish(reply)
            else:
                self._whole = await writer.whole(reply)
            context.outcome = "ok"
        except Exception as error:
            self._fail(context.failure_of(error))
        finally:
            self._is_over = True
            self._wake()

    async def _watch(self, receive: Receive, pump: asyncio.Task[None]) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._has_hung_up = True
        pump.cancel()
        self._wake()

    async def _deliver(self) -> None:
        send, context, out = self._send, self._context, self._writer.out
        while not self._has_hung_up:
            if not out and not self._is_over:
                self._news = self._loop.create_future()
                await self._news
            elif self._is_committed:
                if context.status is None:
                    await _start(send, context, 200, _STREAM_HEADERS)
                body, is_last = _escaped(bytes(out)), self._is_over
                out.clear()
                await send({"type": "http.response.body", "body": body, "more_body": not is_last})
                if is_last:
                    return
                self._last_sent = monotonic()
                if self._room is not None and len(out) <= _HIGH_WATER:
                    room, self._room = self._room, None
                    _resolve(room)
            else:
                if self._whole is None:
                    await send_failure(send, context, self._failure or internal())
                else:
                    await send_json(send, context, 200, self._whole)
                return

    async def _say_goodbye(self) -> None:
        """The server is stopping and will wait no longer. Let the client tell this from an end."""
        if not self._is_over:
            message = "The gateway is shutting down. Try again."
            self._fail(Failure(503, "server_error", message, retry_after=1, cause="shutdown"))
            self._is_over = True
            with suppress(OSError):
                async with asyncio.timeout(0.5):
                    await self._deliver()

    def _commit(self) -> None:
        if not self._is_committed:
            self._is_committed = True
            self._writer.begin()

    def _fail(self, failure: Failure) -> None:
        self._failure = failure
        self._context.fail(failure)
        if self._is_committed:
            self._writer.fail(failure)

    def _break_silence(self) -> None:
        wait = self._last_sent + self._heartbeat - monotonic()
        if not self._is_over and (wait <= 0 or not self._is_committed):
            if not self._is_committed:
                self._commit()
            elif not self._writer.out:
                self._writer.heartbeat()
            self._wake()
        delay = wait if wait > 0 else self._heartbeat
        self._timer = self._loop.call_later(delay, self._break_silence)

    def _wake(self) -> None:
        news, self._news = self._news, None
        if news is not None:
            _resolve(news)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def _start(send: Send, context: RequestContext, status: int, headers: dict[str, str]) -> None:
    context.status = status
    pairs = [
        (name.encode(), value.encode()) for name, value in (headers | context.headers()).items()
    ]
    await send({"type": "http.response.start", "status": status, "headers": pairs})


def _escaped(data: bytes) -> bytes:
    if not data.isascii():
        for mark, escape in _LINE_BREAKS:
            data = data.replace(mark, escape)
    return data
