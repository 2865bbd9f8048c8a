"""Calling a gateway. Only its own cost counts, so this runs in the main process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from benchmarks.contestants import Heard
from benchmarks.gateways import Gateway
from benchmarks.history import as_items, rounds
from benchmarks.script import KEY, MODEL, Script
from benchmarks.worker import check_answer
from turnwire import AsyncClient, TextDelta


def call(
    gateway: Gateway,
    script: Script,
    *,
    times: int = 1,
    is_streamed: bool = True,
    stores: bool = False,
    on_delta: Callable[[], object] = lambda: None,
) -> None:
    """Make `script.crowd` calls at once, `times` over, and check each answer."""
    pieces = script.pieces()
    # No gateway could read another's reasoning, so this is the history that Chat has.
    earlier = (item for each in rounds("chat", script.items) for item in as_items(each))
    history = [item for item in earlier if item.get("type") != "reasoning"]
    history.append({"role": "user", "content": script.prompt})

    async def once(client: AsyncClient) -> Heard | str:
        if script.items:
            return (await client.send([], extra_body={"input": history}, system="Go on.")).text
        if not is_streamed:
            return (await client.send(script.prompt)).text
        deltas = []
        async with client.stream(script.prompt) as stream:
            async for event in stream:
                if isinstance(event, TextDelta):
                    deltas.append(event.text)
                    on_delta()
        return Heard(deltas, stream.reply.text)

    async def run() -> None:
        async with AsyncClient(
            base_url=gateway.url,
            api_key=KEY,
            model=MODEL,
            endpoint="responses",
            max_retries=0,
            timeout=120,
            extra_body={"store": stores, "include": None},
        ) as client:
            for _ in range(times):
                for heard in await asyncio.gather(*(once(client) for _ in range(script.crowd))):
                    check_answer(heard, pieces)

    asyncio.run(run())
