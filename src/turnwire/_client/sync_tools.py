"""Calling users' functions from blocking code."""

from __future__ import annotations

import contextvars
import inspect
import threading
from collections.abc import Awaitable

from turnwire._client.run.tool_run import ToolRun


def run_tool(run: ToolRun) -> None:
    if not run.begin():
        return
    if run.timeout is None:
        _work(run)
        return
    # A daemon, so that a tool that hangs does not keep the process alive.
    thread = threading.Thread(
        target=contextvars.copy_context().run, args=(_work, run), name="turnwire-tool", daemon=True
    )
    thread.start()
    thread.join(run.timeout)
    if thread.is_alive():
        run.timed_out()


def resolve(value: object) -> object:
    """Wait for the user's async function, even if this thread already has a running loop."""
    return _block_on(value) if inspect.isawaitable(value) else value


def _work(run: ToolRun) -> None:
    with run.reporting():
        value = run.invoke()
        if inspect.isawaitable(value):
            value = _block_on(value if run.timeout is None else _within_timeout(run, value))
        run.returned(value)


async def _within_timeout(run: ToolRun, awaitable: Awaitable[object]) -> object:
    import asyncio

    task = asyncio.ensure_future(awaitable)
    if not (await asyncio.wait([task], timeout=run.timeout))[0]:
        run.timed_out()
        task.cancel()
    return await task


def _block_on(awaitable: Awaitable[object]) -> object:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def wait() -> object:
        return await awaitable

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, asyncio.run, wait()).result()
    return asyncio.run(wait())
