"""A turn as a Responses body or stream."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import cast

from turnwire.testing._field import Field
from turnwire.testing._output import Events, Json, encode, failure_object, new_id
from turnwire.testing._responses.items import Item
from turnwire.testing._steps import Fail, Turn
from turnwire_schemas.responses import emit

_ECHOED = (
    "instructions",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning",
    "text",
    "temperature",
    "top_p",
    "max_output_tokens",
    "metadata",
)


class ResponsesOutput:
    def __init__(self, request: Field, turn: Turn, items: Sequence[Item]) -> None:
        self._turn = turn
        self._items = items
        defaults: emit.Response = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "model": request["model"].text(),
            "output": [],
            "error": None,
            "incomplete_details": None,
            "instructions": None,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "temperature": 1.0,
            "top_p": 1.0,
            "metadata": {},
        }
        echo = {name: request[name].value for name in _ECHOED if request[name].given}
        self._started = cast("emit.Response", {**defaults, **echo})

    def body(self) -> emit.Response:
        turn = self._turn
        response: emit.Response = {
            **self._started,
            "status": "incomplete" if turn.stop else "completed",
            "output": [item.done for item in self._items],
            "usage": {
                "input_tokens": turn.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": turn.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": turn.output_tokens,
                "output_tokens_details": {"reasoning_tokens": turn.reasoning_tokens},
                "total_tokens": turn.input_tokens + turn.output_tokens,
            },
        }
        if turn.stop:
            response["incomplete_details"] = {
                "reason": "max_output_tokens" if turn.stop == "max_tokens" else "content_filter"
            }
        return response

    def events(self) -> Events:
        events = list(self._events())
        for number, event in enumerate(events):
            event["sequence_number"] = number
        answer = (
            count
            for count, event in enumerate(events, 1)
            if event["type"].endswith(".delta") and "reasoning" not in event["type"]
        )
        return Events([_frame(event) for event in events], next(answer, len(events) - 1))

    def failed_body(self, fail: Fail) -> Json:
        return failure_object(fail) if fail.form == "object" else self._failed(fail)

    def failed_frame(self, fail: Fail, sent: int) -> bytes:
        if fail.form == "object":
            return b"data: %b\n\n" % encode(failure_object(fail))
        if fail.form == "response":
            return _frame(
                emit.ResponseFailedEvent(
                    type="response.failed", response=self._failed(fail), sequence_number=sent
                )
            )
        return _frame(
            emit.ResponseErrorEvent(
                type="error", code=fail.code, message=fail.message, param=None, sequence_number=sent
            )
        )

    def _failed(self, fail: Fail) -> emit.Response:
        # Servers send codes that the spec does not list, so a script may too.
        error: emit.ResponseError = {
            "code": cast("emit.ResponseErrorCode", fail.code),
            "message": fail.message,
        }
        return {**self._started, "status": "failed", "error": error}

    def _events(self) -> Iterator[emit.ResponseStreamEvent]:
        yield emit.ResponseCreatedEvent(
            type="response.created", response=self._started, sequence_number=0
        )
        yield emit.ResponseInProgressEvent(
            type="response.in_progress", response=self._started, sequence_number=0
        )
        for index, item in enumerate(self._items):
            yield emit.ResponseOutputItemAddedEvent(
                type="response.output_item.added",
                output_index=index,
                item=item.added,
                sequence_number=0,
            )
            yield from item.events
            yield emit.ResponseOutputItemDoneEvent(
                type="response.output_item.done",
                output_index=index,
                item=item.done,
                sequence_number=0,
            )
        if self._turn.stop:
            yield emit.ResponseIncompleteEvent(
                type="response.incomplete", response=self.body(), sequence_number=0
            )
        else:
            yield emit.ResponseCompletedEvent(
                type="response.completed", response=self.body(), sequence_number=0
            )


def _frame(event: emit.ResponseStreamEvent) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))
