"""The clients of a soak, and what they count. None of them retries."""

from __future__ import annotations

import asyncio
import itertools
import json
import random
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, suppress

import aiohttp
from aiohttp import ClientResponse
from prometheus_client.parser import text_string_to_metric_families

from soaking.upstream import DELTAS

HOSTILE_CONNECTIONS = 300


class Clients:
    """`urls` are the gateways that are ready, as a load balancer would know them."""

    def __init__(self, http: aiohttp.ClientSession, urls: list[str], secret: str) -> None:
        self.http, self.urls, self.secret = http, urls, secret
        self.is_over = False
        self.counts: Counter[str] = Counter()
        self.cut: list[tuple[str, float]] = []
        self.failures: list[str] = []
        self.admitted: list[tuple[float, float]] = []
        self.first_events: list[float] = []

    async def converse(self, number: int, delay: float) -> None:
        await asyncio.sleep(delay)
        previous = None
        for turn in itertools.count():
            if self.is_over:
                return
            previous = previous if turn % 5 else None
            asked = {"input": f"{number} {turn}", "previous_response_id": previous}
            try:
                previous = await self._ask(asked, is_stream=number % 4 > 0) or previous
            except (aiohttp.ClientError, TimeoutError, AssertionError) as error:
                self.failures.append(repr(error))

    async def press_the_rate(self) -> None:
        while not self.is_over:
            sent = time.monotonic()
            async with self._post("limited", input="Hi", stream=True) as response:
                if response.status == 200:
                    self.admitted.append((sent, time.monotonic()))
                elif response.status != 429:
                    self.failures.append(await response.text())
            await asyncio.sleep(0.05)

    async def probe(self) -> None:
        while not self.is_over:
            sent = time.monotonic()
            async with self._post("probe", input=f"{sent}", stream=True) as response:
                response.raise_for_status()
                await response.content.readline()
                self.first_events.append(time.monotonic() - sent)
            await asyncio.sleep(0.05)

    async def scrape(self, url: str) -> Counter[str]:
        async with self.http.get(f"{url}/metrics", headers=_bearer("probe")) as response:
            families = text_string_to_metric_families(await response.text())
        counts: Counter[str] = Counter()
        for sample in (sample for family in families for sample in family.samples):
            if sample.labels.get("token") == "team" and sample.name.endswith("_total"):
                counts[sample.labels.get("outcome") or sample.labels["type"]] += int(sample.value)
        return counts

    async def _ask(self, asked: Mapping[str, object], *, is_stream: bool) -> str | None:
        async with self._post(self.secret, **asked, stream=is_stream) as response:
            body = await response.text()
        assert response.status == 200, body
        if is_stream:
            events = [line[6:] for line in body.splitlines() if line.startswith("data: {")]
            answer = json.loads(events[-1])["response"]
        else:
            answer = json.loads(body)
        words = answer["output"][0]["content"][0]["text"].split()
        if answer["status"] != "completed":
            self.cut.append((words[0], time.monotonic()))
            self.counts[answer["error"]["code"]] += 1
            return None
        assert words == words[:1] * DELTAS, words
        usage = answer["usage"]
        self.counts.update(ok=1, input=usage["input_tokens"], output=usage["output_tokens"])
        return str(answer["id"])

    def _post(self, secret: str, **body: object) -> AbstractAsyncContextManager[ClientResponse]:
        url = f"{random.choice(self.urls)}/v1/responses"
        return self.http.post(url, json={"model": "m", **body}, headers=_bearer(secret))


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


def misbehave(how: str, urls: list[str]) -> None:
    """Until it is killed: send again as soon as there is an answer, or send half a body."""

    async def half() -> AsyncIterator[bytes]:
        yield b'{"model": "m", '
        await asyncio.Event().wait()

    async def connection(http: aiohttp.ClientSession, url: str) -> None:
        headers = _bearer(how) | {"content-type": "application/json"}
        while True:
            body = half() if how == "stall" else b'{"model": "m", "input": "Hi", "stream": true}'
            with suppress(aiohttp.ClientError):
                async with http.post(f"{url}/v1/responses", data=body, headers=headers) as response:
                    await response.read()

    async def run() -> None:
        async with open_session() as http, asyncio.TaskGroup() as group:
            for url in itertools.islice(itertools.cycle(urls), HOSTILE_CONNECTIONS):
                group.create_task(connection(http, url))

    asyncio.run(run())


def _bearer(secret: str) -> dict[str, str]:
    return {"authorization": f"Bearer {secret}"}
