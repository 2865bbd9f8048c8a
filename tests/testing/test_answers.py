"""What the fake sends, judged by the upstream spec and by the official client."""

import json

import httpx
import pytest

from tests.support.specs import validate
from turnwire.testing import Call, Fail, FakeServer, Turn

SEARCH = {
    "type": "web_search_call",
    "id": "ws_1",
    "status": "completed",
    "action": {"type": "search", "query": "Oslo"},
}
CALLS = [Call("weather", {"city": "Tromsø"}), Call("weather", {"city": "Lima"}, id="call_2")]
CUSTOM = Call("shell", "ls -l /tmp", kind="custom")
TURNS = {
    "text": Turn("It is  cold,\nso wear a coat. "),
    "empty": Turn(),
    "calls": Turn("One moment.", reasoning="Look it up.", calls=CALLS, phase="commentary"),
    "refusal": Turn(refusal="I will not."),
    "max_tokens": Turn(calls=[Call("weather", '{"ci')], stop="max_tokens"),
    "filtered": Turn("It is", stop="content_filter"),
}
RESPONSES_TURNS = TURNS | {
    "hosted": Turn("Cold.", reasoning="Search.", items=[SEARCH]),
    "custom": Turn(calls=[CUSTOM, Call("find", namespace="crm")]),
}
RESPONSES = {"model": "gpt-5.6-terra", "input": "Hi", "store": False}
THINKING = {"include": ["reasoning.encrypted_content"], "reasoning": {"summary": "auto"}}
CHAT = {"model": "qwen3", "messages": [{"role": "user", "content": "Hi"}]}
USAGE = {"stream_options": {"include_usage": True}}


def ask(step, body, *, server=None, **extra):
    """Return the parsed body, or the parsed events of a stream."""
    path = "responses" if "input" in body else "chat/completions"
    with (
        FakeServer(step, **server or {}) as fake,
        httpx.Client(transport=fake.transport()) as http,
    ):
        response = http.post(f"http://fake.test/v1/{path}", json=body | extra)
    assert response.status_code == 200, response.text
    if not extra.get("stream"):
        return response.json()
    return [json.loads(line[6:]) for line in response.text.split("\n") if line[:7] == "data: {"]


@pytest.mark.parametrize("turn", RESPONSES_TURNS.values(), ids=RESPONSES_TURNS)
def test_responses_output_fits_the_spec(turn):
    validate("openai.json", "Response", ask(turn, RESPONSES, **THINKING))
    for event in ask(turn, RESPONSES, stream=True, **THINKING):
        validate("openai.json", "ResponseStreamEvent", event)


@pytest.mark.parametrize("form", ["event", "response"])
def test_failures_in_a_stream_fit_the_spec(form):
    events = ask(Fail("It is", form=form), RESPONSES, stream=True)
    validate("openai.json", "ResponseStreamEvent", events[-1])


@pytest.mark.parametrize("turn", TURNS.values(), ids=TURNS)
def test_chat_output_fits_the_spec(turn):
    validate("openai.json", "CreateChatCompletionResponse", ask(turn, CHAT))
    for chunk in ask(turn, CHAT, stream=True, **USAGE):
        validate("openai.json", "CreateChatCompletionStreamResponse", chunk)


def test_a_custom_call_on_chat_is_the_same_streamed_or_not():
    body = ask(CUSTOM, CHAT)
    assert body["choices"][0]["message"]["tool_calls"][0]["custom"]["input"] == "ls -l /tmp"
    deltas = [chunk["choices"][0]["delta"] for chunk in ask(CUSTOM, CHAT, stream=True)]
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    assert (calls[0]["type"], calls[0]["custom"]["name"]) == ("custom", "shell")
    assert "".join(call["custom"]["input"] for call in calls) == "ls -l /tmp"
    validate("openai.json", "CreateChatCompletionResponse", body)


def test_a_responses_stream_has_every_event_in_order():
    turn = Turn("Wait.", reasoning="Hm.", calls=[Call("now")])
    events = ask(turn, RESPONSES, stream=True, **THINKING)
    assert [event["type"].removeprefix("response.") for event in events] == [
        *["created", "in_progress"],
        *["output_item.added", "reasoning_summary_part.added", "reasoning_summary_text.delta"],
        *["reasoning_summary_text.done", "reasoning_summary_part.done", "output_item.done"],
        *["output_item.added", "content_part.added", "output_text.delta", "output_text.done"],
        *["content_part.done", "output_item.done"],
        *["output_item.added", "function_call_arguments.delta", "function_call_arguments.done"],
        *["output_item.done", "completed"],
    ]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert events[-1]["response"]["output"] == done


def test_the_ciphertexts_in_added_and_done_differ():
    events = ask(Turn("Hi", reasoning="Hm."), RESPONSES, stream=True, **THINKING)
    added, done = [e["item"] for e in events if e.get("item", {}).get("type") == "reasoning"]
    assert 0 < len(added["encrypted_content"]) < len(done["encrypted_content"])


def test_ciphertext_and_summary_come_only_when_asked_for():
    item = ask(Turn("Hi", reasoning="Hm."), RESPONSES)["output"][0]
    assert item == {"type": "reasoning", "id": item["id"], "summary": []}


def test_a_chat_stream_has_usage_only_when_asked_for():
    turn = Turn("Hi", input_tokens=7, output_tokens=4, reasoning_tokens=3, cached_tokens=2)
    assert not any("usage" in chunk for chunk in ask(turn, CHAT, stream=True))
    assert ask(turn, CHAT, stream=True, **USAGE)[-1]["usage"] == {
        "prompt_tokens": 7,
        "completion_tokens": 4,
        "total_tokens": 11,
        "prompt_tokens_details": {"cached_tokens": 2},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }


@pytest.mark.parametrize(("dialect", "shown"), [("openai", ""), ("deepseek", "Look it up.")])
def test_chat_shows_reasoning_only_in_the_deepseek_dialect(dialect, shown):
    turn, server = TURNS["calls"], {"dialect": dialect}
    message = ask(turn, CHAT, server=server)["choices"][0]["message"]
    chunks = ask(turn, CHAT, server=server, stream=True)
    streamed = "".join(c["choices"][0]["delta"].get("reasoning_content", "") for c in chunks)
    assert message.get("reasoning_content", "") == streamed == shown


@pytest.mark.parametrize(
    ("stop", "reason", "finish"),
    [("max_tokens", "max_output_tokens", "length"), ("content_filter",) * 3],
)
def test_a_stop_takes_each_endpoints_wording(stop, reason, finish):
    last = ask(Turn("It", stop=stop), RESPONSES, stream=True)[-1]
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": reason}
    assert ask(Turn("It", stop=stop), CHAT)["choices"][0]["finish_reason"] == finish


def test_a_scripted_lone_surrogate_is_sent_as_an_escape():
    assert ask("a\ud83d", CHAT)["choices"][0]["message"]["content"] == "a\ud83d"


@pytest.fixture
def official():
    openai = pytest.importorskip("openai", reason="needs the official client as a peer")
    with FakeServer() as server, openai.OpenAI(base_url=server.url, api_key="k") as client:
        yield server, client


@pytest.mark.parametrize("name", ["text", "calls", "refusal", "hosted", "custom"])
def test_the_official_responses_stream_helper_reads_a_turn(official, name):
    (server, client), turn = official, RESPONSES_TURNS[name]
    server.add(turn)
    with client.responses.stream(**RESPONSES, **THINKING) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        response = stream.get_final_response()
    assert "".join(deltas) == response.output_text == turn.text
    names = [item.name for item in response.output if hasattr(item, "call_id")]
    assert names == [call.name for call in turn.calls]


@pytest.mark.parametrize("name", ["text", "calls", "refusal"])
def test_the_official_chat_stream_helper_reads_a_turn(official, name):
    (server, client), turn = official, TURNS[name]
    server.add(turn)
    with client.chat.completions.stream(**CHAT, **USAGE) as stream:
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    assert (message.content or "", message.refusal) == (turn.text, turn.refusal)
    arguments = [json.loads(call.function.arguments) for call in message.tool_calls or ()]
    assert arguments == [call.arguments for call in turn.calls]
    assert completion.usage.total_tokens == 15


def test_the_official_client_can_replay_a_whole_turn(official):
    server, client = official
    server.add(Turn(reasoning="Hm.", items=[SEARCH], calls=[Call("now", id="c")]), "Noon.")
    first = client.responses.create(**RESPONSES, **THINKING)
    result = {"type": "function_call_output", "call_id": "c", "output": "12:00"}
    history = [{"role": "user", "content": "Hi"}, *first.output, result]
    assert client.responses.create(**RESPONSES | {"input": history}).output_text == "Noon."
