"""Well-formed answers and messages, to be damaged."""

from __future__ import annotations

from typing import Literal

from fuzzing.choices import Choices

Endpoint = Literal["chat", "responses"]
Json = dict[str, object]

ENDPOINTS: tuple[Endpoint, ...] = ("chat", "responses")
PNG = "data:image/png;base64,iVBORw0KGgo="
ERROR = {"code": "server_error", "type": "x", "message": "No.", "metadata": {"raw": "quota"}}
CITATION = {"type": "url_citation", "url": "u", "title": "t", "start_index": 0, "end_index": 1}
FUNCTION = {"name": "f", "arguments": '{"a":1}'}
SIGNATURE = {"google": {"thought_signature": "s"}}
CHAT_USAGE = {"prompt_tokens": 3, "completion_tokens_details": {"reasoning_tokens": 1}}
DELTAS: tuple[Json, ...] = (
    {"role": "assistant", "content": "Hi"},
    {"content": "\ud83d"},
    {"content": "<think>Hm</"},
    {"content": "think> Hi"},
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


def history_item(choose: Choices) -> Json:
    """An entry of a Chat or Responses request."""
    parts: tuple[Json, ...] = (
        {"type": "text", "text": "Hi"},
        {"type": "input_text", "text": "Hi"},
        {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
        {"type": "input_image", "image_url": PNG},
        {"type": "input_file", "filename": "a.csv", "file_data": "data:text/csv;base64,YQ=="},
        {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0="}},
    )
    content = choose.pick(("Hi", choose.some(lambda: choose.pick(parts), 2)))
    entries: tuple[Json, ...] = (
        {"role": choose.pick(("user", "system", "developer", "assistant")), "content": content},
        {"role": "tool", "tool_call_id": "c", "content": content},
        {"role": "assistant", **choose.pick(DELTAS)},
        {"type": "function_call_output", "call_id": "c", "output": content},
        {"type": "compaction", "encrypted_content": "e"},
        choose.pick(ITEMS),
    )
    return choose.pick(entries)
