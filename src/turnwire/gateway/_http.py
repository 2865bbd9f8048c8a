"""Answering over HTTP, for as long as the client stays."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine

from starlette.types import Receive

from turnwire.gateway._backends import last_reply
from turnwire.gateway._body import read_body
from turnwire.gateway._context import RequestContext
from turnwire.gateway._frontend import Turn
from turnwire.gateway._load import Load
from turnwire.gateway._relay import Relay
from turnwire.gateway._routes import Inbound
from turnwire.gateway._sinks import Sink, send_json


def with_body(
    serve: Callable[[Inbound, bytes, Load], Awaitable[None]],
) -> Callable[[Inbound], Awaitable[None]]:
    """Make a route of a function that takes the request's body."""

    async def route(inbound: Inbound) -> None:
        runtime, context = inbound.runtime, inbound.context
        with Load(runtime.memory, context.scope) as load:
            body = await read_body(context.request_headers, inbound.receive, load, runtime.settings)
            await serve(inbound, body, load)

    return route


async def send_turn(inbound: Inbound, turn: Turn, sink: Sink) -> None:
    if not turn.is_stream:
        return await send_result(inbound, _whole(turn, inbound.context))
    hang_up = asyncio.create_task(_hang_up(inbound.receive))
    try:
        return await Relay(turn, sink, inbound.context, inbound.runtime.settings).run(hang_up)
    finally:
        hang_up.cancel()


async def send_result(inbound: Inbound, work: Coroutine[object, object, object]) -> None:
    """Send what `work` returns as JSON. A client that hangs up cancels it."""
    task, hang_up = asyncio.create_task(work), asyncio.create_task(_hang_up(inbound.receive))
    hang_up.add_done_callback(lambda _: task.cancel())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        task.cancel()
        raise
    finally:
        hang_up.cancel()
    if not task.cancelled():
        await send_json(inbound.send, inbound.context, task.result())


async def _whole(turn: Turn, context: RequestContext) -> object:
    reply = await last_reply(turn.events)
    context.usage = reply.usage
    return await turn.writer.whole(reply)


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
