"""What must be the same on both endpoints, blocking or streamed, sync or async."""

import pytest

from tests.support.ways import weather
from turnwire import (
    ArgumentsDelta,
    AuthError,
    ContextOverflowError,
    Conversation,
    ConversionError,
    Document,
    Part,
    PartEnd,
    PartStart,
    ProtocolError,
    ReplyEnd,
    ServerError,
    StopReason,
    TextDelta,
    ToolArgumentsError,
    ToolCall,
    ToolEnd,
    ToolStart,
    Usage,
    UserMessage,
)
from turnwire.testing import Call, Fail, RawResponse, Reject, Turn


def test_text_usage_and_source(way):
    way.server.add(
        Turn("Low tide 🌊", input_tokens=9, output_tokens=7, reasoning_tokens=3, cached_tokens=4)
    )
    reply = way.send("Hi")
    assert (reply.text, reply.refusal, reply.stop_reason) == (
        "Low tide 🌊",
        None,
        StopReason.END_TURN,
    )
    assert reply.usage == Usage(
        input_tokens=9, output_tokens=7, total_tokens=16, reasoning_tokens=3, cached_tokens=4
    )
    assert (reply.endpoint, reply.model, reply.notices) == (way.endpoint, way.settings["model"], ())
    assert reply.request_id
    assert reply.wire.model == reply.model


def test_parallel_calls_keep_their_order_and_their_bytes(way):
    way.server.add(
        Turn(
            "Looking.",
            calls=[Call("weather", '{ "city":  "Oslo" }', id="a"), Call("weather", "{}", id="b")],
        )
    )
    reply = way.send("Hi", tools=[weather])
    assert reply.tool_calls == [
        ToolCall("a", "weather", '{ "city":  "Oslo" }'),
        ToolCall("b", "weather", "{}"),
    ]
    assert reply.stop_reason == "tool_use"


@pytest.mark.parametrize(
    ("turn", "stop", "refusal"),
    [
        (Turn("The ti", stop="max_tokens"), "max_tokens", None),
        (Turn("The ti", stop="content_filter"), "refusal", None),
        (Turn(refusal="I will not."), "refusal", "I will not."),
    ],
)
def test_an_early_stop_is_named(way, turn, stop, refusal):
    way.server.add(turn)
    reply = way.send("Hi")
    assert (reply.stop_reason, reply.refusal, reply.text) == (stop, refusal, turn.text)


def test_broken_arguments_never_become_an_empty_object(way):
    way.server.add(Call("weather", '{"city": "Os'))
    [call] = way.send("Hi", tools=[weather]).tool_calls
    assert call.arguments == '{"city": "Os'
    with pytest.raises(ToolArgumentsError, match="not valid JSON"):
        _ = call.args


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (Fail("Half an answer", message="Worker lost."), ServerError),
        (Fail("Half an answer", form="response"), ServerError),
        (Reject(401, "No."), AuthError),
        (Reject(400, "Too long.", code="context_length_exceeded"), ContextOverflowError),
        (RawResponse(b"<html>Sign in</html>"), ProtocolError),
        (RawResponse(b'{"hello": "world"}'), ProtocolError),
    ],
)
def test_a_failure_is_never_an_answer(way, step, error):
    way.server.add(step)
    with pytest.raises(error):
        way.send("Hi")


@pytest.mark.parametrize(
    ("part", "words"),
    [(Document("x", media_type="application/zip"), "application/zip"), (Part(), "Part part")],
)
def test_a_part_that_cannot_be_sent_fails_before_any_request(way, part, words):
    with pytest.raises(ConversionError, match=words):
        way.send([UserMessage(part)])
    assert way.server.requests == []


def test_send_leaves_its_input_alone(way):
    way.server.add("Hello.")
    conversation = Conversation(["Hi"], system="Be brief.")
    way.send(conversation)
    assert conversation == Conversation(["Hi"], system="Be brief.")


def test_a_tool_loop_runs_to_its_answer(way):
    way.server.add(
        Turn(reasoning="Look first.", calls=[Call("weather", {"city": "Oslo"}, id="a")]),
        Turn(reasoning="And again.", calls=[Call("weather", {"city": "Lima"}, id="b")]),
        "Take a coat.",
    )
    conversation = Conversation(["Coat?"])
    result = way.run(conversation, tools=[weather])
    assert (result.text, result.value, result.pending) == ("Take a coat.", "Take a coat.", [])
    assert (result.usage.input_tokens, result.reply.usage.input_tokens) == (30, 10)
    assert way.results() == [("a", "3 °C in Oslo"), ("b", "3 °C in Lima")]
    assert len(conversation.messages) == 6
    if way.endpoint == "responses":  # the server would refuse any that had been altered
        assert sum("encrypted_content" in item for item in way.sent["input"]) == 2


def test_each_part_is_a_start_its_deltas_and_an_end(way):
    way.streamed = True
    way.server.add(Turn("One two.", calls=[Call("weather", {"city": "Oslo"})]), "Done.")
    way.run("Hi", tools=[weather])
    first, _ = [event for event in way.events if isinstance(event, ReplyEnd)]
    turn = way.events[: way.events.index(first)]
    for index, part in enumerate(first.reply.message.parts):
        start, *deltas, end = [event for event in turn if event.index == index]
        assert isinstance(start, PartStart)
        assert end == PartEnd(index=index, part=part)
        kind, whole = (TextDelta, "text") if index == 0 else (ArgumentsDelta, "arguments")
        assert {type(delta) for delta in deltas} == {kind}
        assert "".join(delta.text for delta in deltas) == getattr(part, whole)
    assert list(map(type, way.events[len(turn) :][:3])) == [ReplyEnd, ToolStart, ToolEnd]
