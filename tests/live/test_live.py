"""Calls to a real vendor. They cost money, so they run only with `-m live` and a key."""

import os
from dataclasses import dataclass

import pytest

from tests.support.ways import REASONER, weather
from turnwire import Client, Conversation, TextDelta, ToolResult

pytestmark = [pytest.mark.live, pytest.mark.timeout(600)]


@pytest.fixture
def client(request):
    if request.config.getoption("markexpr").strip() != "live" or "OPENAI_API_KEY" not in os.environ:
        pytest.skip("calls a real vendor: set OPENAI_API_KEY and pass -m live")
    with Client(model=os.environ.get("TURNWIRE_TEST_MODEL", REASONER)) as client:
        yield client


def test_a_streamed_tool_loop_is_accepted_with_its_reasoning_after_a_save(client):
    conversation = Conversation(["Use the tool: what is the weather in Oslo?"])
    with client.run_stream(conversation, tools=[weather], tool_choice="required") as stream:
        text = "".join(event.text for event in stream if isinstance(event, TextDelta))
    assert stream.result.text
    assert text.endswith(stream.result.text)
    assert any(isinstance(m, ToolResult) and not m.is_error for m in conversation.messages)

    later = Conversation.from_json(conversation.to_json())
    later.add("And in Lima?")
    result = client.run(later, tools=[weather])
    assert "reasoning_refused" not in [
        notice.code for notice in (*stream.result.notices, *result.notices)
    ]
    assert result.usage.output_tokens > 0


def test_the_same_model_answers_on_chat(client):
    assert client.send("Say hello.", endpoint="chat").text


def test_a_strict_schema_is_accepted(client):
    @dataclass
    class Place:
        city: str
        capital: bool = False

    assert client.parse("Oslo is a capital.", Place).value.city
