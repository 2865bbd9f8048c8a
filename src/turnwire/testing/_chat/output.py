"""A turn as a Chat Completions body or stream."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Literal

from turnwire.testing._field import Field
from turnwire.testing._output import (
    Events,
    Json,
    arguments_of,
    call_id_of,
    encode,
    failure_object,
    new_id,
    pieces,
    script_error,
)
from turnwire.testing._steps import Call, Fail, Turn
from turnwire_schemas.chat import emit


class ChatOutput:
    def __init__(self, request: Field, turn: Turn, reasoning: str) -> None:
        if turn.items or any(call.namespace for call in turn.calls):
            raise script_error("this turn has `items` or a `namespace`, which Chat cannot carry.")
        self._turn = turn
        self._reasoning = reasoning
        self._id = new_id("chatcmpl-")
        self._created = int(time.time())
        self._model = request["model"].text()
        self._streams_usage = request["stream_options"]["include_usage"].flag()
        self.calls = [_call(call) for call in turn.calls]

    def body(self) -> emit.CreateChatCompletionResponse:
        turn = self._turn
        message: emit.ChatCompletionResponseMessage = {
            "role": "assistant",
            "content": turn.text or (None if turn.calls or turn.refusal else ""),
            "refusal": turn.refusal,
            "annotations": [],
        }
        if self.calls:
            message["tool_calls"] = self.calls
        if self._reasoning:
            message["reasoning_content"] = self._reasoning
        return {
            "id": self._id,
            "object": "chat.completion",
            "created": self._created,
            "model": self._model,
            "choices": [
                {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(turn)}
            ],
            "usage": _usage(turn),
        }

    def events(self) -> Events:
        head: list[emit.ChatCompletionStreamResponseDelta] = [
            {"role": "assistant", "content": "", "refusal": None}
        ]
        head += [{"reasoning_content": piece} for piece in pieces(self._reasoning)]
        answer = list(self._answer())
        chunks = [
            self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])
            for delta in head + answer
        ]
        finish = _finish(self._turn)
        chunks.append(self._chunk([{"index": 0, "delta": {}, "finish_reason": finish}]))
        if self._streams_usage:
            chunks.append({**self._chunk([]), "usage": _usage(self._turn)})
        # A call's first delta holds only its name.
        first = 1 if self._turn.text or self._turn.refusal else 2
        opening = len(head) + min(first, len(answer))
        return Events([*map(_frame, chunks), b"data: [DONE]\n\n"], opening)

    def failed_body(self, fail: Fail) -> Json:
        return failure_object(fail)

    def failed_frame(self, fail: Fail, sent: int) -> bytes:
        return _frame(failure_object(fail))

    def _answer(self) -> Iterator[emit.ChatCompletionStreamResponseDelta]:
        for piece in pieces(self._turn.text):
            yield {"content": piece}
        for piece in pieces(self._turn.refusal or ""):
            yield {"refusal": piece}
        for index, call in enumerate(self.calls):
            for fragment in _fragments(index, call):
                yield {"tool_calls": [fragment]}

    def _chunk(
        self, choices: Sequence[emit.CreateChatCompletionStreamResponseChoice]
    ) -> emit.CreateChatCompletionStreamResponse:
        chunk: emit.CreateChatCompletionStreamResponse = {
            "id": self._id,
            "object": "chat.completion.chunk",
            "created": self._created,
            "model": self._model,
            "choices": choices,
        }
        if self._streams_usage:
            chunk["usage"] = None
        return chunk


def _call(call: Call) -> emit.ChatCompletionMessageToolCallsItem:
    id = call_id_of(call)
    text = arguments_of(call)
    if call.kind == "custom":
        return {"id": id, "type": "custom", "custom": {"name": call.name, "input": text}}
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": text}}


def _fragments(
    index: int, call: emit.ChatCompletionMessageToolCallsItem
) -> Iterator[emit.ChatCompletionMessageToolCallChunk]:
    start: emit.ChatCompletionMessageToolCallChunk = {
        "index": index,
        "id": call["id"],
        "type": call["type"],
    }
    if call["type"] == "custom":
        yield {**start, "custom": {"name": call["custom"]["name"], "input": ""}}
        for piece in pieces(call["custom"]["input"]):
            yield {"index": index, "custom": {"input": piece}}
    else:
        yield {**start, "function": {"name": call["function"]["name"], "arguments": ""}}
        for piece in pieces(call["function"]["arguments"]):
            yield {"index": index, "function": {"arguments": piece}}


def _finish(turn: Turn) -> Literal["stop", "length", "tool_calls", "content_filter"]:
    if turn.stop:
        return "length" if turn.stop == "max_tokens" else "content_filter"
    return "tool_calls" if turn.calls else "stop"


def _usage(turn: Turn) -> emit.CompletionUsage:
    return {
        "prompt_tokens": turn.input_tokens,
        "completion_tokens": turn.output_tokens,
        "total_tokens": turn.input_tokens + turn.output_tokens,
        "prompt_tokens_details": {"cached_tokens": turn.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": turn.reasoning_tokens},
    }


def _frame(chunk: Json) -> bytes:
    return b"data: %b\n\n" % encode(chunk)
