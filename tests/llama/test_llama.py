"""The client against a real llama.cpp. The model is tiny, so these assert shapes, not answers."""

import os
from typing import Literal

import pytest
from pydantic import BaseModel

import turnwire
from turnwire import AsyncClient, Client, Conversation, TextDelta, ToolResult, tool

URL = os.environ.get("TURNWIRE_TEST_LLAMA_URL")

pytestmark = [
    pytest.mark.llama,
    pytest.mark.skipif(not URL, reason="needs llama.cpp: use scripts/local_model/with_server.sh"),
]


@pytest.fixture(params=["chat", "responses"])
def settings(request):
    return {"model": "smollm2", "base_url": URL, "endpoint": request.param, "max_output_tokens": 48}


class Trip:
    """A question that needs a tool, and the checks on a loop that answered it."""

    def __init__(self):
        self.cities = []
        self.conversation = Conversation()
        self.conversation.add("What is the weather in Paris?")

        @tool
        def get_weather(city: str) -> str:
            """Return the current weather in a city."""
            self.cities.append(city)
            return f"It is 3 degrees and raining in {city}."

        self.tools = [get_weather]

    def check(self, events, result, endpoint):
        results = [m for m in self.conversation.messages if isinstance(m, ToolResult)]
        assert len(results) == len(self.cities) > 0
        assert not any(message.is_error for message in results)
        assert result.text
        assert "".join(e.text for e in events if isinstance(e, TextDelta)).endswith(result.text)
        assert result.stop_reason in ("end_turn", "max_tokens")
        assert result.reply.endpoint == endpoint
        assert result.usage.output_tokens > result.reply.usage.output_tokens > 0


def test_a_streamed_tool_loop_finishes(settings):
    trip = Trip()
    with (
        Client(**settings) as client,
        client.run_stream(trip.conversation, tools=trip.tools) as stream,
    ):
        trip.check(list(stream), stream.result, settings["endpoint"])


@pytest.mark.anyio
async def test_an_async_streamed_tool_loop_finishes(settings):
    trip = Trip()
    async with (
        AsyncClient(**settings) as client,
        client.run_stream(trip.conversation, tools=trip.tools) as stream,
    ):
        trip.check([event async for event in stream], stream.result, settings["endpoint"])


def test_a_blocking_call_reads_a_tool_call(settings):
    trip = Trip()
    with Client(**settings) as client:
        reply = client.send(trip.conversation, tools=trip.tools)
    call = reply.tool_calls[0]
    assert reply.stop_reason == "tool_use"
    assert call.id
    assert (call.name, list(call.args)) == ("get_weather", ["city"])


class Forecast(BaseModel):
    sky: Literal["clear", "cloudy"]
    cold: bool


def test_parse_on_chat_gives_the_type():
    with Client(model="smollm2", base_url=URL, endpoint="chat") as client:
        assert isinstance(client.parse("Describe a winter day.", Forecast).value, Forecast)


def test_parse_on_responses_raises_since_the_server_ignores_the_schema():
    with (
        Client(model="smollm2", base_url=URL, endpoint="responses", max_output_tokens=16) as client,
        pytest.raises(turnwire.OutputInvalidError) as caught,
    ):
        client.parse("Describe a winter day.", Forecast)
    assert caught.value.reply.text


def test_the_token_limit_is_the_stop_reason_on_chat():
    with Client(model="smollm2", base_url=URL, endpoint="chat") as client:
        reply = client.send("Write a long story.", max_output_tokens=16)
    assert (reply.stop_reason, reply.usage.output_tokens) == ("max_tokens", 16)


def test_an_overflow_has_its_own_error(settings):
    prompt = "one two three " * 4000
    with Client(**settings) as client:
        with pytest.raises(turnwire.ContextOverflowError):
            client.send(prompt)
        with pytest.raises(turnwire.ContextOverflowError), client.stream(prompt) as stream:
            list(stream)
