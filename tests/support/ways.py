"""One test body for every way to call: {Chat, Responses} x {blocking, streamed} x {sync, async}."""

import asyncio
import itertools

import pytest

from turnwire import AsyncClient, Client, tool
from turnwire.testing import FakeServer

REASONER = "gpt-5.6-terra"
MODELS = {"responses": REASONER, "chat": "plain-model"}


@tool
def weather(city: str) -> str:
    """Return the weather in a city."""
    return f"3 °C in {city}"


class Way:
    def __init__(self, server, endpoint, streamed, is_async):
        self.server, self.endpoint, self.streamed, self.is_async = (
            server,
            endpoint,
            streamed,
            is_async,
        )
        self.settings = {"model": MODELS[endpoint], "base_url": server.url, "max_retries": 0}
        self.events = []

    def send(self, input, **options):
        return self._call("stream" if self.streamed else "send", "reply", input, **options)

    def run(self, conversation, **options):
        return self._call(
            "run_stream" if self.streamed else "run", "result", conversation, **options
        )

    def parse(self, input, output, **options):
        return self._call("parse", None, input, output, **options)

    @property
    def sent(self):
        """The last request's body."""
        return self.server.requests[-1].body

    def results(self):
        """The tool results of the last request, as (call id, output)."""
        if self.endpoint == "chat":
            results = [m for m in self.sent["messages"] if m["role"] == "tool"]
            return [(m["tool_call_id"], m["content"]) for m in results]
        return [
            (item["call_id"], item["output"]) for item in self.sent["input"] if "output" in item
        ]

    def _call(self, method, outcome, *arguments, **options):
        self.events = []
        streams = method.endswith("stream")

        async def call_async():
            async with AsyncClient(**self.settings) as client:
                if not streams:
                    return await getattr(client, method)(*arguments, **options)
                async with getattr(client, method)(*arguments, **options) as stream:
                    async for event in stream:
                        self.events.append(event)
                return getattr(stream, outcome)

        if self.is_async:
            return asyncio.run(call_async())
        with Client(**self.settings) as client:
            if not streams:
                return getattr(client, method)(*arguments, **options)
            with getattr(client, method)(*arguments, **options) as stream:
                for event in stream:
                    self.events.append(event)
            return getattr(stream, outcome)


@pytest.fixture
def server():
    with FakeServer() as server:
        yield server


@pytest.fixture(
    params=itertools.product(MODELS, ["blocking", "streamed"], ["sync", "async"]), ids="-".join
)
def way(request, server):
    endpoint, delivery, style = request.param
    return Way(server, endpoint, delivery == "streamed", style == "async")


@pytest.fixture(params=list(MODELS))
def side(request, server):
    """Each endpoint once, where the manner of calling cannot matter."""
    return Way(server, request.param, streamed=False, is_async=False)


def explain(input="Hi", *, base_url="http://explained.test/v1", **options):
    return Client(base_url=base_url, **{"model": REASONER, **options}).explain(input)


def codes(outcome):
    return [notice.code for notice in outcome.notices]
