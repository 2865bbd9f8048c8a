"""A turn as Responses output items, each with the events that stream it.

Events are made with sequence number 0, and numbered once the whole stream is known.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, cast

from turnwire.testing._field import Field
from turnwire.testing._output import arguments_of, call_id_of, new_id, pieces
from turnwire.testing._steps import Call, Turn
from turnwire_schemas.responses import emit

_Status = Literal["completed", "incomplete"]


@dataclass(frozen=True, slots=True)
class Item:
    added: emit.OutputItem
    events: Sequence[emit.ResponseStreamEvent]
    done: emit.OutputItem


class _Place(TypedDict):
    item_id: str
    output_index: int
    sequence_number: int


class _ContentPlace(_Place):
    content_index: int


class _SummaryPlace(_Place):
    summary_index: int


def turn_items(request: Field, turn: Turn) -> list[Item]:
    items: list[Item] = []

    def place(prefix: str) -> _Place:
        return {"item_id": new_id(prefix), "output_index": len(items), "sequence_number": 0}

    def status(last: bool) -> _Status:
        return "incomplete" if turn.stop and last else "completed"

    if turn.reasoning is not None:
        summary = turn.reasoning if request["reasoning"]["summary"].given else ""
        encrypted = any(name.value == "reasoning.encrypted_content" for name in request["include"])
        items.append(_reasoning(place("rs_"), summary, encrypted=encrypted))
    for scripted in turn.items:
        item = cast("emit.OutputItem", dict(scripted))
        items.append(Item(item, (), item))
    if turn.text or turn.refusal or not (items or turn.calls):
        items.append(_message(place("msg_"), turn, status(not turn.calls)))
    for number, call in enumerate(turn.calls, 1):
        if call.kind == "custom":
            items.append(_custom_call(place("ctc_"), call))
        else:
            items.append(_function_call(place("fc_"), call, status(number == len(turn.calls))))
    return items


def _reasoning(place: _Place, summary: str, *, encrypted: bool) -> Item:
    added: emit.ReasoningItem = {"type": "reasoning", "id": place["item_id"], "summary": []}
    done = added.copy()
    if encrypted:
        added["encrypted_content"] = "gAAAAA" + secrets.token_urlsafe(24)
        done["encrypted_content"] = "gAAAAA" + secrets.token_urlsafe(96)
    if not summary:
        return Item(added, (), done)
    done["summary"] = [{"type": "summary_text", "text": summary}]
    return Item(added, list(_summary_events({**place, "summary_index": 0}, summary)), done)


def _summary_events(place: _SummaryPlace, text: str) -> Iterator[emit.ResponseStreamEvent]:
    yield emit.ResponseReasoningSummaryPartAddedEvent(
        type="response.reasoning_summary_part.added",
        part={"type": "summary_text", "text": ""},
        **place,
    )
    for piece in pieces(text):
        yield emit.ResponseReasoningSummaryTextDeltaEvent(
            type="response.reasoning_summary_text.delta", delta=piece, **place
        )
    yield emit.ResponseReasoningSummaryTextDoneEvent(
        type="response.reasoning_summary_text.done", text=text, **place
    )
    yield emit.ResponseReasoningSummaryPartDoneEvent(
        type="response.reasoning_summary_part.done",
        part={"type": "summary_text", "text": text},
        item_id=place["item_id"],
        output_index=place["output_index"],
        summary_index=place["summary_index"],
        sequence_number=0,
    )


def _message(place: _Place, turn: Turn, status: _Status) -> Item:
    content: list[emit.OutputMessageContent] = []
    if turn.text or not turn.refusal:
        content.append(
            {"type": "output_text", "text": turn.text, "annotations": [], "logprobs": []}
        )
    if turn.refusal:
        content.append({"type": "refusal", "refusal": turn.refusal})
    done: emit.OutputMessage = {
        "type": "message",
        "id": place["item_id"],
        "status": status,
        "role": "assistant",
        "content": content,
    }
    if turn.phase:
        done["phase"] = turn.phase
    added: emit.OutputMessage = {**done, "status": "in_progress", "content": []}
    events = [
        event
        for index, part in enumerate(content)
        for event in _content_events({**place, "content_index": index}, part)
    ]
    return Item(added, events, done)


def _content_events(
    place: _ContentPlace, part: emit.OutputMessageContent
) -> Iterator[emit.ResponseStreamEvent]:
    empty = part.copy()
    if empty["type"] == "refusal":
        empty["refusal"] = ""
    else:
        empty["text"] = ""
    yield emit.ResponseContentPartAddedEvent(
        type="response.content_part.added", part=empty, **place
    )
    if part["type"] == "refusal":
        for piece in pieces(part["refusal"]):
            yield emit.ResponseRefusalDeltaEvent(
                type="response.refusal.delta", delta=piece, **place
            )
        yield emit.ResponseRefusalDoneEvent(
            type="response.refusal.done", refusal=part["refusal"], **place
        )
    else:
        for piece in pieces(part["text"]):
            yield emit.ResponseTextDeltaEvent(
                type="response.output_text.delta", delta=piece, logprobs=[], **place
            )
        yield emit.ResponseTextDoneEvent(
            type="response.output_text.done", text=part["text"], logprobs=[], **place
        )
    yield emit.ResponseContentPartDoneEvent(type="response.content_part.done", part=part, **place)


def _function_call(place: _Place, call: Call, status: _Status) -> Item:
    arguments = arguments_of(call)
    done: emit.FunctionToolCall = {
        "type": "function_call",
        "id": place["item_id"],
        "status": status,
        "call_id": call_id_of(call),
        "name": call.name,
        "arguments": arguments,
    }
    if call.namespace:
        done["namespace"] = call.namespace
    added: emit.FunctionToolCall = {**done, "status": "in_progress", "arguments": ""}
    deltas = [
        emit.ResponseFunctionCallArgumentsDeltaEvent(
            type="response.function_call_arguments.delta", delta=piece, **place
        )
        for piece in pieces(arguments)
    ]
    end = emit.ResponseFunctionCallArgumentsDoneEvent(
        type="response.function_call_arguments.done", name=call.name, arguments=arguments, **place
    )
    return Item(added, [*deltas, end], done)


def _custom_call(place: _Place, call: Call) -> Item:
    text = arguments_of(call)
    done: emit.CustomToolCall = {
        "type": "custom_tool_call",
        "id": place["item_id"],
        "call_id": call_id_of(call),
        "name": call.name,
        "input": text,
    }
    if call.namespace:
        done["namespace"] = call.namespace
    added: emit.CustomToolCall = {**done, "input": ""}
    deltas = [
        emit.ResponseCustomToolCallInputDeltaEvent(
            type="response.custom_tool_call_input.delta", delta=piece, **place
        )
        for piece in pieces(text)
    ]
    end = emit.ResponseCustomToolCallInputDoneEvent(
        type="response.custom_tool_call_input.done", input=text, **place
    )
    return Item(added, [*deltas, end], done)
