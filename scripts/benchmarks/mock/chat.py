"""An answer on Chat Completions."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.script import MODEL, Script

Json = dict[str, object]


def body(script: Script) -> Json:
    whole = "".join(script.pieces())
    said: Json = {"content": whole} if script.kind == "text" else {"tool_calls": [_call(whole)]}
    message = {"role": "assistant", "content": None, **said, "refusal": None, "annotations": []}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _reason(script)}
    return {**_head("chat.completion"), "choices": [choice], "usage": _usage(script)}


def events(script: Script) -> Iterator[Json]:
    if script.kind == "text":
        yield _chunk({"role": "assistant", "content": "", "refusal": None})
        for piece in script.pieces():
            yield _chunk({"content": piece})
    else:
        call = {"index": 0, **_call("")}
        yield _chunk({"role": "assistant", "content": None, "tool_calls": [call], "refusal": None})
        for piece in script.pieces():
            yield _chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    yield _chunk({}, _reason(script))
    yield {**_chunk({}), "choices": [], "usage": _usage(script)}


def _head(object: str) -> Json:
    return {
        "id": "chatcmpl-CJ7pX2mVq9LdT4wRb8NsK1yHf6ZaE",
        "object": object,
        "created": 1_760_000_000,
        "model": MODEL,
        "service_tier": "default",
        "system_fingerprint": "fp_51e1070cf2",
    }


def _chunk(delta: Json, reason: str | None = None) -> Json:
    return {
        **_head("chat.completion.chunk"),
        "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}],
        "usage": None,
        "obfuscation": "x" * 9,
    }


def _call(arguments: str) -> Json:
    function = {"name": "write_file", "arguments": arguments}
    return {"id": "call_Qm4tV8wYc2LxN7bRk1HsZp0d", "type": "function", "function": function}


def _reason(script: Script) -> str:
    return "stop" if script.kind == "text" else "tool_calls"


def _usage(script: Script) -> Json:
    return {
        "prompt_tokens": 30,
        "completion_tokens": script.deltas,
        "total_tokens": 30 + script.deltas,
        "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
    }
