"""Carrying out calls and runs with asyncio."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import Future
from contextlib import aclosing, contextmanager, suppress
from typing import TypeVar

from turnwire._client.call.call import Call
from turnwire._client.config import ClientConfig
from turnwire._client.run.loop import ToolLoop
from turnwire._client.run.steps import Approval, ToolRun
from turnwire._transport.interface import AsyncTransport
from turnwire._vocabulary.cancel import CancelToken, on_cancel, raise_if_cancelled
from turnwire._vocabulary.errors import NetworkError
from turnwire._vocabulary.events import Event, ToolStart

T = TypeVar("T")


async def drive_call(
    call: Call, config: ClientConfig, transport: AsyncTransport
) -> AsyncGenerator[Event, None]:
    try:
        while True:
            call.check()
            attempt = call.begin(
                await _resolve(config.key()) if callable(config.key) else config.key
            )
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
            if isinstance(following, list):
                for event in following:
                    yield event
                return
            with _cancellation(call.cancel) as cancelled:
                await asyncio.wait([cancelled], timeout=following)
    except Exception as failure:
        call.failure = failure
        raise


async def drive_loop(
    loop: ToolLoop[T], config: ClientConfig, transport: AsyncTransport, *, streams_to_caller: bool
) -> AsyncGenerator[Event, None]:
    try:
        for step in loop.steps(streams_to_caller=streams_to_caller):
            if isinstance(step, Approval):
                await _ask(step, loop.cancel)
            elif isinstance(step, Call | list):
                events = (
                    drive_call(step, config, transport)
                    if isinstance(step, Call)
                    else _run_together(step, loop.cancel)
                )
                async with aclosing(events):
                    async for event in events:
                        yield event
            else:
                yield step
    except Exception as failure:
        loop.failure = failure
        raise


async def _ask(approval: Approval, token: CancelToken | None) -> None:
    async def ask() -> None:
        with approval.asking():
            approval.answer(await _resolve(approval.ask()))

    task = asyncio.create_task(ask())
    try:
        with _cancellation(token) as cancelled:
            await asyncio.wait([task, cancelled], return_when=asyncio.FIRST_COMPLETED)
        raise_if_cancelled(token)
        task.result()
    finally:
        await _stop([task])


async def _run_together(
    jobs: list[ToolRun], token: CancelToken | None
) -> AsyncGenerator[Event, None]:
    for job in jobs:
        raise_if_cancelled(token)
        yield ToolStart(job.call)
    raise_if_cancelled(token)
    tasks = {asyncio.create_task(_run(job)): job for job in jobs}
    running = dict(tasks)
    try:
        with _cancellation(token) as cancelled:
            # One tool's exception does not stop the others: their results are worth keeping.
            while running:
                await asyncio.wait([*running, cancelled], return_when=asyncio.FIRST_COMPLETED)
                raise_if_cancelled(token)
                for task in [task for task in running if task.done()]:
                    if end := running.pop(task).end:
                        yield end
        for task in tasks:
            task.result()
    finally:
        await _stop(list(tasks))


async def _run(job: ToolRun) -> None:
    if job.is_async:
        with job.running():
            job.succeed(await _resolve(job.invoke()))
        return

    # A tool that still waits for a thread at a cancel must stay unanswered, and never start.
    turn: Future[None] = Future()

    def invoke() -> object:
        try:
            return job.invoke() if turn.set_running_or_notify_cancel() else None
        except StopIteration as error:  # a future cannot carry it, and would wait for ever
            raise RuntimeError("The tool raised StopIteration.") from error

    with job.running(has_begun=lambda: not turn.cancel()):
        job.succeed(await _resolve(await asyncio.to_thread(invoke)))


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _resolve(value: object) -> object:
    return await value if inspect.isawaitable(value) else value


@contextmanager
def _cancellation(token: CancelToken | None) -> Iterator[asyncio.Future[None]]:
    """Give a future that is done once the token is cancelled."""
    loop = asyncio.get_running_loop()
    cancelled: asyncio.Future[None] = loop.create_future()

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(cancelled.cancel)

    with on_cancel(token, wake):
        yield cancelled
