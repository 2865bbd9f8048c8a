"""Recorded and invented answers from outside the project, with their right readings."""

import asyncio
import gzip
import hashlib
import json
import random
import re

import pytest

import turnwire
from tests.support.canned import CannedServer, playing, split
from tests.support.shared import shared_file
from turnwire import (
    AsyncClient,
    Client,
    Conversation,
    OpaqueItem,
    TextDelta,
    ToolResult,
    TruncatedStreamError,
    TurnwireError,
)


def load(name):
    path = shared_file(f"cases/{name}")
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        cases = [json.loads(line) for line in lines]
    assert cases
    return cases


def reread(case):
    """Three kinds are labelled as the wire has them. Work out what they mean."""
    expect, body = case["expect"], case["body"]
    before = dict(expect)
    if case["endpoint"] == "chat":
        if found := re.match(r"\s*<think>.*?(</think>\s*|\Z)", expect.get("text", ""), re.DOTALL):
            expect |= {"text": expect["text"][found.end() :], "reasoning_items": 1}
        if expect.get("input_tokens") and (totals := re.findall(r'"total_tokens": ?(\d+)', body)):
            hidden = int(totals[-1]) - expect["input_tokens"]
            expect["output_tokens"] = max(expect["output_tokens"], hidden)
    elif '"commentary"' in body and '"final_answer"' in body and "text" in expect:
        last = json.loads(
            re.findall(r"^data: ?(\{.*)", body, re.MULTILINE)[-1] if case["stream"] else body
        )
        messages = [item for item in last.get("response", last)["output"] if "phase" in item]
        if len(messages) > 1:
            expect["text"] = "\n\n".join(item["content"][0]["text"] for item in messages)
    return expect != before


@pytest.fixture(scope="module")
def recordings():
    cases = load("recorded.jsonl.gz")
    assert sum(map(reread, cases)) == 20
    return cases


@pytest.fixture(scope="module")
def canned():
    with CannedServer() as canned:
        yield canned


def call_sync(client, case):
    if not case["stream"]:
        return client.send("Hi"), None
    with client.stream("Hi") as stream:
        return (events := list(stream)) and stream.reply, events


async def call_async(client, case):
    async with client:
        if not case["stream"]:
            return await client.send("Hi"), None
        async with client.stream("Hi") as stream:
            events = [event async for event in stream]
        return stream.reply, events


def misreadings(case, call):
    """Return what differs from the expected reading."""
    expect = case["expect"]
    try:
        reply, events = call()
    except TurnwireError as error:
        wrong = not isinstance(error, getattr(turnwire, expect.get("error", "Reply")))
        wrong = wrong or expect.get("message", "") not in str(error)
        wrong = wrong or error.retryable != expect.get("retryable", error.retryable)
        return [(case["id"], repr(error))] if wrong else []
    functions = [call for call in reply.tool_calls if call.kind == "function"]
    shapes = expect.get("tool_calls", [])
    shapes = shapes if len(shapes) == len(functions) else [["name"]] * len(functions)
    thoughts = len(reply.reasoning)
    found = {
        "text": reply.text,
        "refusal": reply.refusal,
        "stop": reply.stop_reason,
        "tool_calls": [
            {key: getattr(call, key) for key in keys}
            for call, keys in zip(functions, shapes, strict=True)
        ],
        "input_tokens": reply.usage.input_tokens,
        "output_tokens": reply.usage.output_tokens,
        "reasoning_items": min(thoughts, 1) if case["endpoint"] == "chat" else thoughts,
    }
    if "encrypted" in expect:
        found["encrypted"] = [
            hashlib.sha256(item["encrypted_content"].encode()).hexdigest()[:12]
            for item in next_input(reply)
            if "encrypted_content" in item
        ]
    wrong = [(case["id"], key, found.get(key)) for key in expect if found.get(key) != expect[key]]
    if events and "".join(e.text for e in events if isinstance(e, TextDelta)) != reply.text:
        wrong.append((case["id"], "deltas"))
    return wrong


def next_input(reply):
    """The items of the next request, after the reply has been saved, loaded and answered."""
    conversation = Conversation(["Hi", reply])
    for call in reply.tool_calls:
        conversation.add(ToolResult(call.id, "done"))
    for item in reply.pending:
        conversation.answer({"type": f"{item.type}_output", "call_id": item.pending_id})
    conversation = Conversation.from_json(conversation.to_json())
    origins = [part.origin for part in reply.message.parts if getattr(part, "origin", None)]
    client = Client(model="m", base_url=f"http://{origins[0].host}/v1", endpoint="responses")
    return client.explain(conversation).body["input"]


def over_socket(server, case, pieces, mode):
    server.answer = (case["status"], case["headers"], pieces)
    options = {"model": "m", "base_url": server.url, "endpoint": case["endpoint"], "max_retries": 0}
    if mode == "async":
        return misreadings(case, lambda: asyncio.run(call_async(AsyncClient(**options), case)))
    with Client(**options) as client:
        return misreadings(case, lambda: call_sync(client, case))


def in_pieces(case, pieces):
    options = {"status": case["status"], "headers": case["headers"], "endpoint": case["endpoint"]}
    return misreadings(case, lambda: call_sync(playing(pieces, **options), case))


@pytest.mark.parametrize("mode", ["sync", "async", "exact pieces"])
def test_every_recording_reads_right_wherever_it_is_split(recordings, canned, mode):
    chance, wrong = random.Random(mode), []
    for case in recordings:
        body = case["body"].encode()
        pieces = split(body, chance.choices(range(len(body)), k=60 if " " in mode else 8))
        wrong += in_pieces(case, pieces) if " " in mode else over_socket(canned, case, pieces, mode)
    assert wrong == []


@pytest.mark.parametrize("mode", ["sync", "async", "exact pieces"])
@pytest.mark.parametrize("bytewise", [False, True])
def test_every_fault_reads_right(canned, mode, bytewise):
    wrong = []
    for case in load("faults.jsonl"):
        body = case["body"].encode()
        pieces = split(body, range(len(body)) if bytewise else [])
        wrong += in_pieces(case, pieces) if " " in mode else over_socket(canned, case, pieces, mode)
    assert wrong == []


def streams(recordings):
    return [case for case in recordings if case["stream"] and "error" not in case["expect"]]


def end_of_answer(case):
    """Where the event that completes the answer has its last byte."""
    chat = rb'"finish_reason": ?"\w|\[DONE\]'
    end = chat if case["endpoint"] == "chat" else rb'"type": ?"response\.(completed|incomplete)"'
    body = case["body"].encode()
    return len(body[: body.index(b"\n", re.search(end, body).start())].rstrip())


def test_a_stream_cut_before_its_end_raises_with_what_had_arrived(recordings):
    chance = random.Random(1)
    for case in streams(recordings):
        body, end = case["body"].encode(), end_of_answer(case)
        boundaries = [found.end() for found in re.finditer(b"\n\n", body[:end])]
        cuts = [0, end - 1, *boundaries[-3:], *chance.choices(range(end), k=8)]
        for cut in cuts:
            client = playing([body[:cut]], endpoint=case["endpoint"], headers=case["headers"])
            with pytest.raises(TruncatedStreamError) as raised:
                call_sync(client, case)
            assert case["expect"]["text"].startswith(raised.value.partial.text), case["id"]


def test_a_chat_stream_cut_after_its_finish_reason_is_whole(recordings):
    for case in streams(recordings):
        if case["endpoint"] == "chat":
            body, end = case["body"].encode(), end_of_answer(case)
            whole = {key: case["expect"][key] for key in ("text", "tool_calls")}
            for cut in range(end, len(body), 97):
                assert in_pieces({**case, "expect": whole}, [body[:cut]]) == []


def test_hosted_tools_replay_item_for_item(recordings):
    checked = 0
    for case in recordings:
        if case["endpoint"] != "responses" or "error" in case["expect"]:
            continue
        reply, _ = call_sync(playing([case["body"].encode()], endpoint="responses"), case)
        hosted = [part.item for part in reply.message.parts if isinstance(part, OpaqueItem)]
        if not hosted or not all(part.item.get("encrypted_content") for part in reply.reasoning):
            continue
        if case["stream"]:
            events = map(json.loads, re.findall(r"^data: ?(\{.*)$", case["body"], re.MULTILINE))
            events = list(events)
            done = [e["item"] for e in events if e["type"] == "response.output_item.done"]
            output = max(done, events[-1]["response"]["output"], key=len)
        else:
            output = done = json.loads(case["body"])["output"]
        is_empty = [item["type"] == "message" and not reply.text for item in output]
        output = [item for item, empty in zip(output, is_empty, strict=True) if not empty]
        cuts = [n for n, item in enumerate(output) if item["type"] == "compaction"]
        if cuts:  # It stands for all before it, the question included.
            output = output[cuts[-1] :]
            hosted = [item for item in hosted if item in output]
        sent = next_input(reply)[0 if cuts else 1 :]
        types = [item.get("type", "message") for item in sent]
        assert types[: len(output)] == [item["type"] for item in output], case["id"]
        assert all(item in sent and item in [*output, *done] for item in hosted), case["id"]
        checked += 1
    assert checked > 20
