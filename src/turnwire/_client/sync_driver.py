"""Carrying out calls and runs with blocking I/O."""

from __future__ import annotations

import threading
from collections.abc import Generator
from contextlib import suppress
from typing import assert_never, cast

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
from turnwire._client.sync_tools import resolve, run_tool
from turnwire._transport.interface import Transport
from turnwire._vocabulary.cancel import on_cancel
from turnwire._vocabulary.errors import NetworkError
from turnwire._vocabulary.events import Event


def drive_call(call: Call, *, to_the_end: bool = True) -> Generator[Event, None, None]:
    """A run takes the last events itself, once it has the reply in its conversation."""
    target = call.leg.target
    try:
        while True:
            call.check()
            key = target.config.key
            attempt = call.begin(resolve(key()) if callable(key) else key)
            try:
                with cast("Transport", attempt.transport or target.transport).request(
                    attempt.request
                ) as response:
                    attempt.open(response.status, response.headers)
                    while attempt.is_reading:
                        yield from attempt.feed(response.read(attempt.read_timeout()))
                    if attempt.is_reusable:
                        response.drain()
            except NetworkError as error:
                attempt.fail(error)
            following = call.conclude(attempt)
            if isinstance(following, Done):
                break
            target, woken = following.target, threading.Event()
            with on_cancel(call.cancel, woken.set):
                woken.wait(following.delay)
        if to_the_end:
            yield from call.last_events()
    except BaseException as failure:
        call.abort(failure)
        if farewell := call.leg.farewell():
            with suppress(NetworkError), cast("Transport", target.transport).request(farewell):
                pass
        raise


def drive_steps(steps: Steps[object], *, streams_to_caller: bool) -> Generator[Event, None, None]:
    cursor = Cursor(steps)
    try:
        while (step := cursor.advance()) is not None:
            try:
                match step:
                    case Emit():
                        if streams_to_caller:
                            yield step.event
                    case CallModel() if step.call.streams_to_caller:
                        yield from drive_call(step.call, to_the_end=False)
                    case CallModel():
                        for _ in drive_call(step.call, to_the_end=False):
                            pass
                    case RunTools():
                        for run in step.runs:
                            run_tool(run)
                    case StopTools():
                        pass  # a thread cannot be stopped
                    case Callback():
                        with step.observer.scope():
                            cursor.value = resolve(step.function())
                    case _:
                        assert_never(step)
            except BaseException as error:
                cursor.error = error
    finally:
        cursor.close()
