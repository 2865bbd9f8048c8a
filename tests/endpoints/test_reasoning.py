import json
from dataclasses import replace

import pytest

from tests.support import canned
from tests.support.ways import REASONER, codes, explain, weather
from turnwire import (
    AssistantMessage,
    Client,
    Conversation,
    InvalidRequestError,
    OpaqueItem,
    Origin,
    Reasoning,
    ReasoningDelta,
    ToolResult,
)
from turnwire.testing import Call, FakeServer, Reject, Turn

HERE = Origin("responses", "explained.test")
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed", "novel": None}


def thought(origin=HERE, **fields):
    return Reasoning(item=canned.reasoning(**fields), origin=origin)


def replayed(*parts):
    explained = explain(["Hi", AssistantMessage(*parts)])
    return explained.body["input"][1:], codes(explained)


def test_reasoning_is_kept_as_received_and_loses_only_status_and_nulls_on_replay():
    item = canned.reasoning(status="completed", content=None, novel={"deep": [None, 1.5]})
    reply, _ = canned.read("responses", canned.response(item, SEARCH, canned.message("Hi")))
    assert (reply.reasoning[0].item, reply.reasoning[0].origin) == (
        item,
        Origin("responses", "canned.test"),
    )
    sent = explain(["Hi", reply], base_url="http://canned.test/v1").body["input"][1:]
    assert sent[:2] == [canned.reasoning(novel={"deep": [None, 1.5]}), SEARCH]


@pytest.mark.parametrize(
    "part",
    [
        thought(Origin("responses", "elsewhere.test")),
        thought(Origin("responses", "explained.test:81")),
        thought(Origin("chat", "explained.test")),
        thought(None),
        thought(secret=None),
        thought(secret=5),
        thought(type="message"),
    ],
)
def test_foreign_bare_or_corrupt_reasoning_is_left_out_with_its_hosted_item(part):
    search = OpaqueItem(type="web_search_call", item=SEARCH, origin=HERE)
    items, notices = replayed(part, search, "Hi")
    assert (items, notices) == (
        [{"type": "message", "role": "assistant", "content": "Hi"}],
        ["reasoning_dropped", "item_dropped"],
    )


def test_plain_reasoning_is_replayed_too():
    part = thought(secret=None, content=[{"type": "reasoning_text", "text": "Hm."}])
    assert replayed(part, "Hi")[0][0]["content"][0]["text"] == "Hm."


def test_a_reply_whose_reasoning_cannot_be_replayed_says_so():
    bare, sealed = canned.reasoning(secret=None), canned.reasoning()
    assert codes(canned.read("responses", canned.response(bare))[0]) == ["reasoning_not_replayable"]
    assert codes(canned.read("responses", canned.response(bare, sealed))[0]) == []


def test_the_ciphertext_comes_from_done_and_never_from_added_or_the_final_response():
    added = canned.event("output_item.added", 0, item=canned.reasoning("short"))
    done = canned.event("output_item.done", 0, item=canned.reasoning("whole"))
    final = canned.completed(canned.reasoning("final"))

    def secret(*events):
        return (
            canned.read("responses", canned.sse(*events))[0]
            .reasoning[0]
            .item.get("encrypted_content")
        )

    assert secret(added, done, final) == "whole"
    assert secret(added, final) == "final"
    assert secret(added, canned.completed()) is None


@pytest.mark.parametrize(
    "name", ["reasoning_summary_text.delta", "reasoning_text.delta", "reasoning.delta", "chat"]
)
@pytest.mark.parametrize("options", [{}, {"summary": "auto"}, {"stream_reasoning": True}])
def test_reasoning_streams_only_when_asked_and_never_enters_the_text(name, options):
    if name == "chat":
        body = canned.sse(
            canned.chunk(reasoning="Hm.", reasoning_content="Hm."),
            canned.chunk("stop", content="4"),
        )
    else:
        body = canned.sse(
            canned.event(name, 0, delta="Hm."),
            canned.completed(canned.reasoning(), canned.message("4")),
        )
    reply, events = canned.read("chat" if name == "chat" else "responses", body, **options)
    kind = "summary" if "summary" in name else "raw"
    deltas = [(event.text, event.kind) for event in events if isinstance(event, ReasoningDelta)]
    assert (deltas, reply.text) == ([("Hm.", kind)] if options else [], "4")
    assert name == "chat" or reply.reasoning[0].item == canned.reasoning()


def test_reasoning_stays_in_the_conversation_while_another_server_is_used(server):
    server.add(
        Turn(reasoning="Hm.", calls=[Call("weather", {"city": "Oslo"})]), "Cold.", "Still cold."
    )
    conversation = Conversation(["Coat?"])
    with Client(model=REASONER, base_url=server.url, tools=[weather]) as client:
        client.run(conversation)
        with FakeServer("Warm.") as other, Client(model=REASONER, base_url=other.url) as visitor:
            conversation.add("And Lima?")
            assert codes(visitor.run(conversation)) == ["reasoning_dropped"]
        conversation.add("And now?")
        assert client.run(conversation).notices == ()
    assert "encrypted_content" in server.requests[-1].body["input"][1]


@pytest.mark.parametrize(
    "refusal",
    [
        None,
        Reject(400, "The encrypted content gAAA could not be verified."),
        Reject(400, "Item 'ws_1' was provided without its required 'reasoning' item."),
        Reject(
            404, "Item with id 'rs_1' not found. Items are not persisted when `store` is false."
        ),
    ],
)
@pytest.mark.parametrize("method", ["send", "stream"])
def test_refused_reasoning_is_resent_once_without_it_and_never_sent_again(server, refusal, method):
    def ask():
        return client.send(conversation) if method == "send" else client.stream(conversation).reply

    server.add(
        Turn(reasoning="Hm.", calls=[Call("weather", id="a")]),
        *filter(None, [refusal]),
        "One.",
        "Two.",
    )
    with Client(model=REASONER, base_url=server.url, max_retries=0) as client:
        part, call = client.send("Hi").message.parts
        if refusal is None:
            part = replace(part, item={**part.item, "encrypted_content": "altered"})
        conversation = Conversation(["Hi", AssistantMessage(part, call), ToolResult("a", "Cold.")])
        before = conversation.to_json()
        assert "reasoning_refused" in codes(ask())
        assert codes(ask()) == ["reasoning_dropped"]
    carried = ['"reasoning"' in json.dumps(request.body["input"]) for request in server.requests]
    assert carried == [False, True, False, False]
    assert conversation.to_json() == before


def test_a_second_refusal_or_one_with_nothing_to_drop_is_raised(server):
    refusal = Reject(400, code="invalid_encrypted_content")
    server.add(Turn("Hello.", reasoning="Hm."), refusal, refusal, refusal)
    with Client(model=REASONER, base_url=server.url) as client:
        for history in (["Hi", client.send("Hi"), "More."], ["Hi"]):
            with pytest.raises(InvalidRequestError):
                client.send(history)
    assert len(server.requests) == 4
