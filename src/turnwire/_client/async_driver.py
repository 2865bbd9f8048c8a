"""Carrying out calls and runs with asyncio."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import assert_never, cast

from turnwire._client.async_lasting import LastingWork
from turnwire._client.async_tools import ToolTasks, cancellation, resolve
from turnwire._client.call.call import Call, Done
from turnwire._client.run.steps import (
    Callback,
    CallModel,
    Cursor,
    Emit,
    RunTools,
    Steps,
    StopTools,
)
from turnwire._transport.interface import AsyncTransport, HttpRequest
from turnwire._vocabulary.errors import NetworkError
from turnwire._vocabulary.events import Event


async def drive_call(call: Call, *, to_the_end: bool = True) -> AsyncGenerator[Event, None]:
    """A run takes the last events itself, once it has the reply in its conversation."""
    target = call.leg.target
    try:
        while True:
            call.check()
            key = target.config.key
            attempt = call.begin(await resolve(key()) if callable(key) else key)
            transport = cast("AsyncTransport", attempt.transport or target.transport)
            try:
                async with transport.request(attempt.request) as response:
                    attempt.open(response.status, response.headers)
                    while attempt.is_reading:
                        for event in attempt.feed(await response.read(attempt.read_timeout())):
                            yield event
                    if attempt.is_reusable:
                        await response.drain()
            except NetworkError as error:
                attempt.fail(error)
            following = call.conclude(attempt)
            if isinstance(following, Done):
                break
            target = following.target
            with cancellation(call.cancel) as cancelled:
                await asyncio.wait([cancelled], timeout=following.delay)
        for event in call.last_events() if to_the_end else ():
            yield event
    except BaseException as failure:
        call.abort(failure)
        if farewell := call.leg.farewell():
            transport = cast("AsyncTransport", target.transport)
            await LastingWork().do(partial(_send, transport, farewell))
        raise


async def _send(transport: AsyncTransport, request: HttpRequest) -> None:
    with suppress(NetworkError):
        async with transport.request(request):
            pass


async def drive_steps(
    steps: Steps[object], *, streams_to_caller: bool
) -> AsyncGenerator[Event, None]:
    cursor, tools, lasting = Cursor(steps), ToolTasks(), LastingWork()
    try:
        while (step := cursor.advance()) is not None:
            try:
                match step:
                    case Emit():
                        if streams_to_caller:
                            yield step.event
                    case CallModel():
                        passes_on = step.call.streams_to_caller
                        async with aclosing(drive_call(step.call, to_the_end=False)) as events:
                            async for event in events:
                                if passes_on:
                                    yield event
                    case RunTools():
                        await tools.run(step.runs, step.cancel)
                    case StopTools():
                        await tools.stop()
                    case Callback() if step.must_end:
                        cursor.value = await lasting.do(step.function)
                    case Callback():
                        with step.observer.scope():
                            cursor.value = await resolve(step.function(), step.cancel)
                    case _:
                        assert_never(step)
            except BaseException as error:
                cursor.error = error
    finally:
        cursor.close()
