"""Work that a cancel must not break off. An anyio scope cancels again at every `await`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable

from turnwire._client.async_tools import resolve

_RUNNING: set[asyncio.Future[object]] = set()  # An event loop holds its tasks only weakly.


class LastingWork:
    """Each piece runs to its end, after the one before it, even if nobody waits any more."""

    def __init__(self) -> None:
        self._last: asyncio.Future[object] | None = None

    async def do(self, function: Callable[[], object]) -> object:
        earlier = self._last
        value = function() if earlier is None or earlier.done() else _after(earlier, function)
        if not inspect.isawaitable(value):
            return value
        self._last = task = asyncio.ensure_future(value)
        _RUNNING.add(task)
        task.add_done_callback(_RUNNING.discard)
        await asyncio.wait([task])
        return task.result()


async def _after(earlier: asyncio.Future[object], function: Callable[[], object]) -> object:
    await asyncio.wait([earlier])
    return await resolve(function())
