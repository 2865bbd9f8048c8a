"""An answer on Responses."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.script import MODEL, Script

_ITEM_ID = "0f3a9c51d27be8460068d1c2a7b4e88190a35c7e21f6d09b4e"
Json = dict[str, object]


def body(script: Script) -> Json:
    return _response(script, [_item(script, "".join(script.pieces()), "completed")])


def events(script: Script) -> Iterator[Json]:
    for number, (name, fields) in enumerate(_events(script)):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _events(script: Script) -> Iterator[tuple[str, Json]]:
    whole = "".join(script.pieces())
    item = _item(script, whole, "completed")
    place: Json = {"item_id": item["id"], "output_index": 0}
    yield "created", {"response": _response(script, [])}
    yield "in_progress", {"response": _response(script, [])}
    yield "output_item.added", {"output_index": 0, "item": _item(script, "", "in_progress")}
    if script.kind == "text":
        place["content_index"] = 0
        yield "content_part.added", {**place, "part": _part("")}
        for piece in script.pieces():
            delta = {"delta": piece, "logprobs": [], "obfuscation": "x" * (-len(piece) % 16)}
            yield "output_text.delta", place | delta
        yield "output_text.done", {**place, "text": whole, "logprobs": []}
        yield "content_part.done", {**place, "part": _part(whole)}
    else:
        for piece in script.pieces():
            yield "function_call_arguments.delta", {**place, "delta": piece, "obfuscation": "x" * 9}
        yield "function_call_arguments.done", {**place, "name": "write_file", "arguments": whole}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": _response(script, [item])}


def _part(text: str) -> Json:
    return {"type": "output_text", "annotations": [], "logprobs": [], "text": text}


def _item(script: Script, whole: str, status: str) -> Json:
    if script.kind == "text":
        return {
            "id": f"msg_{_ITEM_ID}",
            "type": "message",
            "status": status,
            "content": [_part(whole)] if whole else [],
            "role": "assistant",
        }
    return {
        "id": f"fc_{_ITEM_ID}",
        "type": "function_call",
        "status": status,
        "arguments": whole,
        "call_id": "call_Qm4tV8wYc2LxN7bRk1HsZp0d",
        "name": "write_file",
    }


def _response(script: Script, output: list[Json]) -> Json:
    usage = {
        "input_tokens": 30,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": script.deltas,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 30 + script.deltas,
    }
    return {
        "id": f"resp_{_ITEM_ID[::-1]}",
        "object": "response",
        "created_at": 1_760_000_000,
        "status": "completed" if output else "in_progress",
        "background": False,
        "error": None,
        "incomplete_details": None,
        "instructions": None,
        "max_output_tokens": None,
        "max_tool_calls": None,
        "model": MODEL,
        "output": output,
        "parallel_tool_calls": True,
        "previous_response_id": None,
        "prompt_cache_key": None,
        "reasoning": {"effort": None, "summary": None},
        "safety_identifier": None,
        "service_tier": "default",
        "store": False,
        "temperature": 1.0,
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "tool_choice": "auto",
        "tools": [],
        "top_logprobs": 0,
        "top_p": 1.0,
        "truncation": "disabled",
        "usage": usage if output else None,
        "user": None,
        "metadata": {},
    }
