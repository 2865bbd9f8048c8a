"""Fuzz what reads outside input: the SSE decoder, both readers and the conversation loader.

    uv run --isolated --python 3.11 --with atheris scripts/fuzz.py chat -max_total_time=180

Arguments after the target go to libFuzzer. A finding stops the run, and its input is saved as
crash-<hash>; pass that file to see it again. Random bytes are seldom JSON, so the fuzzer's bytes
choose well-formed samples and then the ways in which to damage them.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import cache, partial
from importlib import import_module
from typing import Literal, TypeVar, cast

import httpx
import msgspec

atheris = import_module("atheris")  # by name, so that type checking does not need it installed

with atheris.instrument_imports(include=["turnwire"]):
    # These are otherwise loaded at first use, too late to be instrumented.
    import turnwire._endpoints.chat
    import turnwire._endpoints.responses
    import turnwire._transport.failures.classification
    from turnwire._transport.sse import SseDecoder

T = TypeVar("T")
Endpoint = Literal["chat", "responses"]
Json = dict[str, object]

ENDPOINTS: tuple[Endpoint, ...] = ("chat", "responses")
SERVERS = ("plain", "openai", "deepseek", "openrouter", "gemini", "mistral")
PARSER_ERRORS = (ValueError, json.JSONDecodeError, UnicodeEncodeError, msgspec.ValidationError)
ODD_VALUES: tuple[object, ...] = (
    *(None, True, False, 0, 1, 2, -1, 429, 2**70, 1.5, float("nan"), float("inf")),
    *("", " ", "0", "{", "{}", "null", "\x00", "\u2028", "\ud83d", "\ude00", "x" * 70),
    *([], [None], [1], ["a"], [[]], [{}], {}, {"type": []}, {"\ud83d": 1}),
)

PNG = "data:image/png;base64,iVBORw0KGgo="
ERROR = {"code": "server_error", "type": "x", "message": "No.", "metadata": {"raw": "quota"}}
CITATION = {"type": "url_citation", "url": "u", "title": "t", "start_index": 0, "end_index": 1}
FUNCTION = {"name": "f", "arguments": '{"a":1}'}
SIGNATURE = {"google": {"thought_signature": "s"}}
CHAT_USAGE = {"prompt_tokens": 3, "completion_tokens_details": {"reasoning_tokens": 1}}
DELTAS: tuple[Json, ...] = (
    {"role": "assistant", "content": "Hi"},
    {"content": "\ud83d"},
    {"content": "\ude00!", "annotations": [{"url_citation": CITATION}]},
    {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
    {"content": [{"type": "text", "text": "Hi"}], "refusal": "No"},
    {"reasoning_content": "Hm", "reasoning": "Hm"},
    {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Hm", "id": "r"}]},
    {"tool_calls": [{"index": 0, "id": "c", "function": FUNCTION, "extra_content": SIGNATURE}]},
    {"tool_calls": [{"index": 1, "id": "", "function": {"name": "g", "arguments": "{"}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": "}"}}]},
    {"tool_calls": [{"id": "d", "type": "custom", "custom": {"name": "g", "input": "x"}}]},
)
TEXT = {"type": "output_text", "text": "Hi", "annotations": [CITATION]}
SUMMARY = {"type": "summary_text", "text": "Hm"}
ITEMS: tuple[Json, ...] = (
    {"type": "message", "id": "m", "role": "assistant", "phase": "commentary", "content": [TEXT]},
    {"type": "message", "content": [TEXT, {"type": "refusal", "refusal": "No"}, TEXT]},
    {"type": "reasoning", "id": "r", "summary": [SUMMARY], "encrypted_content": "e"},
    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm"}]},
    {"type": "function_call", "id": "i", "call_id": "c", "status": "completed", **FUNCTION},
    {"type": "function_call", "call_id": "d", "namespace": "n", "caller": {}, **FUNCTION},
    {"type": "custom_tool_call", "call_id": "e", "name": "g", "input": "x"},
    {"type": "web_search_call", "id": "w", "status": "completed"},
    {"type": "mcp_approval_request", "id": "a", **FUNCTION},
    {"type": "apply_patch_call", "call_id": "p"},
)
DELTA_EVENTS = (
    *("output_text", "refusal", "reasoning_summary_text", "reasoning_text", "reasoning"),
    *("function_call_arguments", "custom_tool_call_input"),
)
USER_PARTS: tuple[Json, ...] = (
    {"part": "text", "text": "Hi"},
    {"part": "image", "url": PNG, "detail": "low"},
    {"part": "pdf", "url": "data:application/pdf;base64,JVBERi0=", "name": "a.pdf"},
    {"part": "document", "text": "a,b", "name": "a.csv", "media_type": "text/csv"},
)


class Choices:
    """The fuzzer's bytes as a series of decisions. Once they run out, each is the first option."""

    def __init__(self, data: bytes) -> None:
        self._bytes = iter(data)

    def below(self, limit: int) -> int:
        number = next(self._bytes, 0)
        if limit > 256:
            number = number * 256 + next(self._bytes, 0)
        return number % limit

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def some(self, make: Callable[[], T], most: int) -> list[T]:
        return [make() for _ in range(self.below(most + 1))]

    def split(self, data: bytes) -> list[bytes]:
        cuts = sorted(self.some(lambda: self.below(len(data) + 1), 4))
        pieces = (data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        return [piece for piece in pieces if piece]

    def damaged_json(self, value: object) -> bytes:
        """Write a value with a few of its members removed, replaced or swapped."""
        root = [json.loads(json.dumps(value))]
        for _ in range(self.pick((0, 0, 0, 1, 1, 2, 3))):
            places = list(members(root))
            (holder, key), (other, other_key) = self.pick(places), self.pick(places)
            action = self.below(4)
            if action == 0 and id(holder) != id(root):
                del holder[key]
            else:
                new = other[other_key] if action == 1 else self.pick(ODD_VALUES)
                holder[key] = json.loads(json.dumps(new))
        return json.dumps(root[0]).encode()

    def damaged_bytes(self, data: bytes) -> bytes:
        if self.below(8) < 7:
            return data
        at = self.below(len(data) + 1)
        return data[:at] + bytes(self.some(lambda: self.below(256), 4)) + data[at + self.below(4) :]


def members(value: object) -> Iterator[tuple[dict[object, object], object]]:
    """Yield every container and key in a JSON value. A list is indexed just as a dict is."""
    if isinstance(value, dict | list):
        holder = cast("dict[object, object]", value)
        for key in list(value if isinstance(value, dict) else range(len(value))):
            yield holder, key
            yield from members(holder[key])


def chat_body(choose: Choices, *, key: str = "message") -> Json:
    reason = choose.pick((None, None, None, "stop", "tool_calls", "length", "error"))
    delta = {**choose.pick(DELTAS), **choose.pick(({}, *DELTAS))}
    extras: tuple[Json, ...] = ({}, {"usage": CHAT_USAGE}, {"x_groq": {"usage": CHAT_USAGE}})
    choice = {"index": 0, key: delta, "finish_reason": reason}
    return {"model": "m", "choices": [choice], **choose.pick((*extras * 8, {"error": ERROR}))}


def chat_events(choose: Choices) -> list[Json]:
    end: Json = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    return [*choose.some(lambda: chat_body(choose, key="delta"), 8), end]


def responses_body(choose: Choices) -> Json:
    cut: Json = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {
        "status": "completed",
        "output": choose.some(lambda: choose.pick(ITEMS), 4),
        "usage": {"input_tokens": 3, "input_tokens_details": {"cached_tokens": 1}},
        **choose.pick(({}, {}, {}, {}, cut, {"status": "failed", "error": ERROR})),
    }


def responses_events(choose: Choices) -> list[Json]:
    def event() -> Json:
        stream, piece = choose.pick(DELTA_EVENTS), choose.pick(("Hi", "{", "\ud83d", "\ude00"))
        options: tuple[tuple[str, Json], ...] = (
            ("output_item.added", {"item": choose.pick(ITEMS)}),
            ("output_item.done", {"item": choose.pick(ITEMS)}),
            (f"{stream}.delta", {"delta": piece}),
            ("output_text.delta", {"delta": piece}),
            (f"{stream}.done", {"text": piece, "arguments": piece, "input": piece}),
            ("content_part.added", {"part": TEXT}),
            ("output_text.annotation.added", {"annotation": CITATION}),
        )
        name, fields = choose.pick(options)
        places = {key: choose.below(3) for key in ("output_index", "content_index")}
        return {"type": f"response.{name}", "item_id": choose.pick("mri"), **places, **fields}

    end: Json = {"type": "response.completed", "response": responses_body(choose)}
    return [*choose.some(event, 10), end]


def saved_message(choose: Choices) -> Json:
    origin = {"endpoint": (endpoint := choose.pick(ENDPOINTS)), "host": "fuzz.test"}
    call_id = choose.pick(("c", "d", "p", "x" * 70))

    def said() -> Json:
        item = choose.pick(DELTAS if endpoint == "chat" else ITEMS)
        kept: Json = {"item": item, "origin": origin}
        options: tuple[Json, ...] = (
            {"part": "text", "text": "Hi", "phase": "commentary", "citations": [{"type": "x"}]},
            {"part": "refusal", "text": "No"},
            {"part": "tool_call", "id": call_id, **FUNCTION},
            {"part": "tool_call", "id": "d", "kind": "custom", "namespace": "n", **FUNCTION},
            {"part": "reasoning", **kept},
            {"part": "opaque", "type": item.get("type", "x"), "pending_id": "p", **kept},
        )
        return choose.pick(options)

    shown = [choose.pick(USER_PARTS), *choose.some(lambda: choose.pick(USER_PARTS), 1)]
    messages: tuple[Json, ...] = (
        {"message": "user", "parts": shown},
        {"message": "assistant", "parts": choose.some(said, 4), "stop_reason": "tool_use"},
        {"message": "tool_result", "call_id": call_id, "parts": shown, "is_error": True},
        {"message": "system", "text": "Be brief."},
        {"message": "opaque", "item": {"type": "apply_patch_call_output", "call_id": "p"}},
    )
    return choose.pick(messages)


class Playback(httpx.BaseTransport):
    """Answers every request in process, with whatever was last put here."""

    status = 200
    pieces: Sequence[bytes] = ()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return httpx.Response(self.status, content=iter(self.pieces))


PLAYBACK = Playback()


@cache
def client(server: str) -> turnwire.Client:
    return turnwire.Client(
        model="m",
        base_url="http://fuzz.test/v1",
        server=server,
        max_retries=0,
        on_notice="ignore",
        stream_reasoning=True,
        http_client=httpx.Client(transport=PLAYBACK, trust_env=False),
    )


def check_survives(conversation: turnwire.Conversation, server: str, *, may_refuse: bool) -> None:
    saved = conversation.to_json()
    loaded = turnwire.Conversation.from_json(saved.encode())
    assert json.dumps(json.loads(loaded.to_json())) == json.dumps(json.loads(saved))
    for endpoint in ENDPOINTS:
        with suppress(turnwire.ConversionError) if may_refuse else nullcontext():
            client(server).explain(loaded, endpoint=endpoint)


def fuzz_reader(endpoint: Endpoint, data: bytes) -> None:
    """Any answer gives a reply that can be continued, or an error that was raised on purpose."""
    choose, is_chat = Choices(data), endpoint == "chat"
    server, is_streamed = choose.pick(SERVERS), choose.below(4) < 3
    PLAYBACK.status = choose.pick((*[200] * 30, 400, 500))
    if PLAYBACK.status != 200:
        body = choose.damaged_json({"error": ERROR, "detail": [{"loc": ["a"], "msg": "No."}]})
    elif is_streamed:
        sent = chat_events(choose) if is_chat else responses_events(choose)
        body = b"".join(b"data: %s\n\n" % choose.damaged_json(event) for event in sent)
    else:
        body = choose.damaged_json(chat_body(choose) if is_chat else responses_body(choose))
    PLAYBACK.pieces = choose.split(choose.damaged_bytes(body))
    try:
        with client(server).stream("Hi", endpoint=endpoint) as stream:
            deltas = [event.text for event in stream if isinstance(event, turnwire.TextDelta)]
    except turnwire.APIError as error:
        # The client wraps what it did not expect. Only a parser's complaint is a fair cause.
        assert error.__cause__ is None or type(error.__cause__) in PARSER_ERRORS, body
        assert "answer is unreadable" not in error.message, body
        str(error).encode()
        reply = error.partial
    else:
        reply = stream.reply
        assert "".join(deltas) == reply.text, body
        reply.text.encode()
    if reply is not None:
        check_survives(turnwire.Conversation(["Hi", reply, "Go on"]), server, may_refuse=False)


def fuzz_conversation(data: bytes) -> None:
    """Any file loads or is refused, and what loads can be saved and explained."""
    choose = Choices(data)
    messages = choose.some(lambda: saved_message(choose), 6)
    saved = {"format": "turnwire.conversation", "version": 1, "system": "S", "messages": messages}
    try:
        loaded = turnwire.Conversation.from_json(choose.damaged_bytes(choose.damaged_json(saved)))
    except turnwire.ConversationFileError:
        return
    check_survives(loaded, choose.pick(SERVERS), may_refuse=True)


def fuzz_sse(data: bytes) -> None:
    """Neither the splitting of a stream nor its kind of line ending changes its events."""
    words = (b"data: {", b"data:", b"event: response.x", b"event: error", b"event: ping", b"error:")
    tokens = (*words, b"\n", b"\n\n", b"\r", b"\r\n", b":", b" ", b"}", b"\xef\xbb\xbf")
    stream = b"".join(tokens[byte % len(tokens)] if byte > 127 else bytes([byte]) for byte in data)

    def events(pieces: Sequence[bytes]) -> list[tuple[type, bytes]]:
        decoder = SseDecoder()
        found = [event for piece in pieces for event in decoder.feed(piece)]
        return [(type(event), event.strip()) for event in (*found, decoder.finish())]

    whole = events([stream])
    assert whole == events(Choices(data).split(stream)), stream
    assert whole == events([bytes([byte]) for byte in stream]), stream
    assert whole == events([re.sub(rb"\r\n?|\n", b"\r\n", stream)]), stream


TARGETS: dict[str, Callable[[bytes], None]] = {
    "sse": fuzz_sse,
    "chat": partial(fuzz_reader, "chat"),
    "responses": partial(fuzz_reader, "responses"),
    "conversation": fuzz_conversation,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("libfuzzer", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    flags = ["-max_len=400", "-len_control=0", "-timeout=10", *arguments.libfuzzer]
    atheris.Setup([sys.argv[0], *flags], TARGETS[arguments.target])
    atheris.Fuzz()


if __name__ == "__main__":
    main()
