"""A reply as a chat completion, whole or streamed."""

from __future__ import annotations

from collections.abc import Iterator
from time import time
from typing import TYPE_CHECKING, Literal, TypeAlias

from turnwire._vocabulary.codec.json_text import dump_json
from turnwire._vocabulary.events import ArgumentsDelta, Event, PartStart, RefusalDelta, TextDelta
from turnwire._vocabulary.parts import Text, ToolCall
from turnwire._vocabulary.reply import Reply, Usage
from turnwire.gateway._chat.memory import Memory
from turnwire.gateway._context import new_id
from turnwire.gateway._failure import Failure
from turnwire.gateway._frontend import cut_short

if TYPE_CHECKING:
    from turnwire_schemas.chat import emit

_Reason: TypeAlias = Literal["stop", "length", "tool_calls", "content_filter"]


class CompletionWriter:
    def __init__(self, model: str, memory: Memory, *, sends_usage: bool) -> None:
        self.out = bytearray()
        self._memory = memory
        self._sends_usage = sends_usage
        self._call_ids: list[str] = []
        self._calls: dict[int, tuple[int, ToolCall]] = {}
        self._chunk: emit.CreateChatCompletionStreamResponse = {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": int(time()),
            "model": model,
            "choices": [],
        }
        if sends_usage:
            self._chunk["usage"] = None

    async def whole(self, reply: Reply) -> emit.CreateChatCompletionResponse:
        calls = [_call(call, self._new_call_id()) for call in reply.tool_calls]
        await self._memory.keep(reply, self._call_ids)
        message: emit.ChatCompletionResponseMessage = {
            "role": "assistant",
            "content": reply.text or (None if calls or reply.refusal else ""),
            "refusal": reply.refusal,
        }
        if calls:
            message["tool_calls"] = calls
        if annotations := list(_annotations(reply)):
            message["annotations"] = annotations
        reason = _finish_reason(reply)
        return {
            "id": self._chunk["id"],
            "object": "chat.completion",
            "created": self._chunk["created"],
            "model": self._chunk["model"],
            "choices": [
                {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
            ],
            "usage": _usage(reply.usage),
        }

    def begin(self) -> None:
        self._write({"role": "assistant", "content": ""})

    def heartbeat(self) -> None:
        self._write({})

    def feed(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._write({"content": event.text})
        elif isinstance(event, ArgumentsDelta):
            index, call = self._calls[event.index]
            if call.kind == "custom":
                self._write({"tool_calls": [{"index": index, "custom": {"input": event.text}}]})
            else:
                self._write(
                    {"tool_calls": [{"index": index, "function": {"arguments": event.text}}]}
                )
        elif isinstance(event, RefusalDelta):
            self._write({"refusal": event.text})
        elif isinstance(event, PartStart) and isinstance(event.part, ToolCall):
            self._start_call(event.index, event.part)

    async def finish(self, reply: Reply) -> None:
        await self._memory.keep(reply, self._call_ids)
        if annotations := list(_annotations(reply)):
            self._write({"annotations": annotations})
        self._write({}, _finish_reason(reply))
        if self._sends_usage:
            self._chunk["choices"], self._chunk["usage"] = [], _usage(reply.usage)
            self.out += b"data: %b\n\n" % dump_json(self._chunk)
        self.out += b"data: [DONE]\n\n"

    def fail(self, failure: Failure) -> None:
        # No [DONE] follows, so that a client that overlooks the error still sees no clean end.
        self.out += b"data: %b\n\n" % dump_json(failure.body())

    def _new_call_id(self) -> str:
        """Upstream ids such as `call_0` collide, and reasoning is stored under this one."""
        self._call_ids.append(new_id("call_"))
        return self._call_ids[-1]

    def _start_call(self, part_index: int, call: ToolCall) -> None:
        index = len(self._calls)
        self._calls[part_index] = index, call
        start: emit.ChatCompletionMessageToolCallChunk
        start = {"index": index, "id": self._new_call_id(), "type": call.kind}
        if call.kind == "custom":
            start["custom"] = {"name": call.name, "input": ""}
        else:
            start["function"] = {"name": call.name, "arguments": ""}
        self._write({"tool_calls": [start]})

    def _write(
        self, delta: emit.ChatCompletionStreamResponseDelta, reason: _Reason | None = None
    ) -> None:
        chunk = self._chunk
        chunk["choices"] = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}]
        self.out += b"data: %b\n\n" % dump_json(chunk)


def _call(call: ToolCall, id: str) -> emit.ChatCompletionMessageToolCallsItem:
    name, arguments = call.name, call.arguments
    if call.kind == "custom":
        return {"id": id, "type": "custom", "custom": {"name": name, "input": arguments}}
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _annotations(reply: Reply) -> Iterator[emit.ChatCompletionResponseMessageAnnotation]:
    offset = 0
    for text in (part for part in reply.message.parts if isinstance(part, Text)):
        for citation in text.citations:
            if citation.url:
                yield {
                    "type": "url_citation",
                    "url_citation": {
                        "url": citation.url,
                        "title": citation.title or "",
                        "start_index": offset + (citation.start or 0),
                        "end_index": offset + (citation.end or 0),
                    },
                }
        offset += len(text.text)


def _finish_reason(reply: Reply) -> _Reason:
    if reason := cut_short(reply):
        return "content_filter" if reason == "content_filter" else "length"
    return "tool_calls" if reply.tool_calls else "stop"


def _usage(usage: Usage) -> emit.CompletionUsage:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
