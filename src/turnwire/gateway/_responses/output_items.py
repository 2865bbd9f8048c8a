"""A part of a reply as an output item."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from turnwire._vocabulary.parts import OpaqueItem, Part, Reasoning, Refusal, Text, ToolCall
from turnwire.gateway._context import new_id
from turnwire.gateway._responses.sealing import Seal

if TYPE_CHECKING:
    from turnwire_schemas.open_responses import emit


def item_id(part: Part) -> str:
    if isinstance(part, ToolCall):
        return new_id("ctc_" if part.kind == "custom" else "fc_")
    return new_id("rs_" if isinstance(part, Reasoning) else "msg_")


def output_item(part: Part, id: str, status: emit.MessageStatus, seal: Seal) -> emit.ItemField:
    """An item that is in progress has no content yet."""
    is_new = status == "in_progress"
    if isinstance(part, Text | Refusal):
        message: emit.Message = {
            "type": "message",
            "id": id,
            "status": status,
            "role": "assistant",
            "content": [] if is_new else [content_part(part)],
        }
        if isinstance(part, Text) and part.phase in ("commentary", "final_answer"):
            message["phase"] = "commentary" if part.phase == "commentary" else "final_answer"
        return message
    if isinstance(part, ToolCall):
        return _call(part, id, status)
    if isinstance(part, Reasoning):
        if is_new:
            return {"type": "reasoning", "id": id, "summary": [], "content": []}
        return _reasoning(part, id, seal)
    assert isinstance(part, OpaqueItem), "a reply holds no other part"
    return cast("emit.ItemField", part.item)


def content_part(part: Text | Refusal) -> emit.OutputTextContent | emit.RefusalContent:
    if isinstance(part, Refusal):
        return {"type": "refusal", "refusal": part.text}
    annotations: list[emit.Annotation] = [
        {
            "type": "url_citation",
            "url": citation.url,
            "title": citation.title or "",
            "start_index": citation.start or 0,
            "end_index": citation.end or 0,
        }
        for citation in part.citations
        if citation.url
    ]
    return {"type": "output_text", "text": part.text, "annotations": annotations, "logprobs": []}


def _call(call: ToolCall, id: str, status: emit.FunctionCallStatus) -> emit.ItemField:
    item: emit.FunctionCall | emit.CustomToolCall
    if call.kind == "custom":
        item = {
            "type": "custom_tool_call",
            "id": id,
            "call_id": call.id,
            "name": call.name,
            "input": call.arguments,
            "status": status,
        }
    else:
        item = {
            "type": "function_call",
            "id": id,
            "call_id": call.id,
            "name": call.name,
            "arguments": call.arguments,
            "status": status,
        }
    if call.namespace:
        item["namespace"] = call.namespace
    return item


def _reasoning(part: Reasoning, id: str, seal: Seal) -> emit.ReasoningBody:
    item: emit.ReasoningBody = {
        "type": "reasoning",
        "id": id,
        "summary": [{"type": "summary_text", "text": text} for text in part.summary],
        "encrypted_content": seal.seal(part),
    }
    if part.text:
        item["content"] = [{"type": "reasoning_text", "text": part.text}]
    return item
