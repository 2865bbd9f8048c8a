"""Answering over HTTP, for as long as the client stays."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine

from starlette.types import Receive

from turnwire.gateway._backends import last_reply
from turnwire.gateway._context import RequestContext
from turnwire.gateway._failure import shutting_down
from turnwire.gateway._frontend import Turn
from turnwire.gateway._relay import Relay, say_goodbye
from turnwire.gateway._routes import Inbound
from turnwire.gateway._sinks import Sink, send_failure, send_json


async def send_turn(inbound: Inbound, turn: Turn, sink: Sink) -> None:
    if not turn.is_stream:
        return await send_result(inbound, _whole(turn, inbound.context))
    hang_up = asyncio.create_task(_hang_up(inbound.receive))
    try:
        heartbeat = inbound.runtime.settings["heartbeat"]
        return await Relay(turn, sink, inbound.context, heartbeat).run(hang_up)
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
        await say_goodbye(send_failure(inbound.send, inbound.context, shutting_down()))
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
