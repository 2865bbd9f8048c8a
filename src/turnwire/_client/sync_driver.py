"""Carrying out calls and runs with blocking I/O."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Awaitable, Generator
from typing import TypeVar

from turnwire._client.call.call import Call
from turnwire._client.config import ClientConfig
from turnwire._client.run.loop import ToolLoop
from turnwire._client.run.steps import Approval
from turnwire._transport.interface import Transport
from turnwire._vocabulary.cancel import on_cancel, raise_if_cancelled
from turnwire._vocabulary.errors import NetworkError
from turnwire._vocabulary.events import Event, ToolStart

T = TypeVar("T")


def drive_call(
    call: Call, config: ClientConfig, transport: Transport
) -> Generator[Event, None, None]:
    try:
        while True:
            call.check()
            attempt = call.begin(_resolve(config.key()) if callable(config.key) else config.key)
            try:
                with transport.request(attempt.request) as response:
                    attempt.open(response.status, response.headers)
                    while attempt.is_reading:
                        yield from attempt.feed(response.read(attempt.read_timeout()))
                    if attempt.is_reusable:
                        response.drain()
            except NetworkError as error:
                attempt.fail(error)
            following = call.conclude(attempt)
            if isinstance(following, list):
                yield from following
                return
            woken = threading.Event()
            with on_cancel(call.cancel, woken.set):
                woken.wait(following)
    except Exception as failure:
        call.failure = failure
        raise


def drive_loop(
    loop: ToolLoop[T], config: ClientConfig, transport: Transport, *, streams_to_caller: bool
) -> Generator[Event, None, None]:
    try:
        for step in loop.steps(streams_to_caller=streams_to_caller):
            if isinstance(step, Call):
                yield from drive_call(step, config, transport)
            elif isinstance(step, Approval):
                with step.asking():
                    step.answer(_resolve(step.ask()))
            elif isinstance(step, list):
                for job in step:
                    raise_if_cancelled(loop.cancel)
                    yield ToolStart(job.call)
                    raise_if_cancelled(loop.cancel)
                    with job.running():
                        job.succeed(_resolve(job.invoke()))
                    if job.end is not None:
                        yield job.end
            else:
                yield step
    except Exception as failure:
        loop.failure = failure
        raise


def _resolve(value: object) -> object:
    """Wait for the user's async function, even if this thread already has a running loop."""
    if not inspect.isawaitable(value):
        return value

    import asyncio
    import contextvars
    from concurrent.futures import ThreadPoolExecutor

    async def wait(awaitable: Awaitable[object]) -> object:
        return await awaitable

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, asyncio.run, wait(value)).result()
    return asyncio.run(wait(value))
