"""A reply as a response, whole or streamed.

A backend's parts may overlap, while items go out one after another and never change once done.
So one part streams, and the deltas of those that started after it wait for their turn.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from time import time
from typing import TYPE_CHECKING

from turnwire._vocabulary.codec.json_text import is_json_object
from turnwire._vocabulary.events import Event, PartEnd, PartStart
from turnwire._vocabulary.parts import OpaqueItem, Part, Text, ToolCall
from turnwire._vocabulary.reply import Reply
from turnwire.gateway._failure import Failure
from turnwire.gateway._frontend import cut_short
from turnwire.gateway._responses.chain import Chain
from turnwire.gateway._responses.item_events import Delta, Frames, ItemEvents, item_events
from turnwire.gateway._responses.output_items import item_id, output_item
from turnwire.gateway._responses.resource import wire_usage
from turnwire.gateway._responses.sealing import Seal

if TYPE_CHECKING:
    from turnwire_schemas.open_responses import emit

_DONE = b"data: [DONE]\n\n"


@dataclass(slots=True)
class _Slot:
    index: int
    start: Part
    waiting: list[Delta] = field(default_factory=list)
    end: Part | None = None
    item: ItemEvents | None = None
    is_rest: bool = False
    """It holds the rest of a text whose beginning has gone out as an item of its own."""


class ResponseWriter:
    def __init__(
        self,
        resource: emit.ResponseResource,
        chain: Chain,
        seal: Seal,
        *,
        uses_openai_names: bool,
        has_hosted_tools: bool,
    ) -> None:
        self._frames = Frames(uses_openai_names=uses_openai_names)
        self.out = self._frames.out
        self._resource = resource
        self._chain = chain
        self._seal = seal
        self._has_hosted_tools = has_hosted_tools
        self._output: list[emit.ItemField] = []
        self._queue: deque[_Slot] = deque()
        self._slots: dict[int, _Slot] = {}

    async def whole(self, reply: Reply) -> emit.ResponseResource:
        await self._store(reply)
        parts = list(filter(self._is_shown, reply.message.parts))
        for count, part in enumerate(parts, start=1):
            status = _status(part, reply, is_last=count == len(parts))
            self._output.append(output_item(part, item_id(part), status, self._seal))
        return self._finished(reply)

    def begin(self) -> None:
        response = self._resource
        self._frames.write({"type": "response.created", "sequence_number": 0, "response": response})
        self.heartbeat()

    def heartbeat(self) -> None:
        response: emit.ResponseResource = {**self._resource, "output": self._output}
        self._frames.write(
            {"type": "response.in_progress", "sequence_number": 0, "response": response}
        )

    def feed(self, event: Event) -> None:
        if isinstance(event, Delta):
            slot = self._slots.get(event.index)
            if slot is None:
                self._enqueue(_Slot(event.index, Text(""), [event], is_rest=True))
            elif slot.item is None:
                slot.waiting.append(event)
            else:
                slot.item.add(event)
        elif isinstance(event, PartStart) and self._is_shown(event.part):
            self._enqueue(_Slot(event.index, event.part))
        elif isinstance(event, PartEnd) and (slot := self._slots.get(event.index)):
            slot.end = event.part
            self._advance()

    async def finish(self, reply: Reply) -> None:
        await self._store(reply)
        while self._queue:
            self._close_head(_status(self._queue[0].end, reply, is_last=len(self._queue) == 1))
        response = self._finished(reply)
        if response["status"] == "completed":
            self._frames.write(
                {"type": "response.completed", "sequence_number": 0, "response": response}
            )
        else:
            self._frames.write(
                {"type": "response.incomplete", "sequence_number": 0, "response": response}
            )
        self.out += _DONE

    def fail(self, failure: Failure) -> None:
        error: emit.ErrorPayload = {
            "type": failure.type,
            "code": failure.code,
            "message": failure.message,
            "param": failure.param,
        }
        if failure.headers:
            error["headers"] = failure.headers
        self._frames.write({"type": "error", "sequence_number": 0, "error": error})
        output = list(self._output)
        # It gets no `output_item.done`, on which clients would run a call that was cut off.
        if self._queue and (item := self._queue[0].item):
            output.append(output_item(item.so_far(), item.id, "incomplete", self._seal))
        response: emit.ResponseResource = {
            **self._resource,
            "status": "failed",
            "output": output,
            "error": {"code": failure.code, "message": failure.message},
        }
        self._frames.write({"type": "response.failed", "sequence_number": 0, "response": response})
        self.out += _DONE

    def _is_shown(self, part: Part) -> bool:
        """An item outside the standard goes only to a client that asked for such a tool."""
        return self._has_hosted_tools or not isinstance(part, OpaqueItem)

    def _enqueue(self, slot: _Slot) -> None:
        self._slots[slot.index] = slot
        self._queue.append(slot)
        if len(self._queue) == 1:
            self._open_head()
        self._advance()

    def _advance(self) -> None:
        """An item that may have been cut off, as the last always may, waits for the reply."""
        queue = self._queue
        while len(queue) > 1:
            # On Chat a text ends only with the stream, and the calls after it should not wait.
            gives_way = isinstance(queue[0].start, Text) and isinstance(queue[-1].start, ToolCall)
            if (queue[0].end is None and not gives_way) or _may_be_cut(queue[0].end):
                return
            self._close_head("completed")

    def _open_head(self) -> None:
        slot = self._queue[0]
        slot.item = item = item_events(slot.start, len(self._output), self._frames)
        self._frames.write(
            {
                "type": "response.output_item.added",
                "sequence_number": 0,
                "output_index": item.position,
                "item": output_item(slot.start, item.id, "in_progress", self._seal),
            }
        )
        item.begin()
        for delta in slot.waiting:
            item.add(delta)
        slot.waiting.clear()

    def _close_head(self, status: emit.MessageStatus) -> None:
        slot = self._queue.popleft()
        del self._slots[slot.index]
        item = slot.item
        assert item is not None
        part = item.so_far() if slot.end is None or slot.is_rest else slot.end
        item.end(part)
        self._output.append(output_item(part, item.id, status, self._seal))
        self._frames.write(
            {
                "type": "response.output_item.done",
                "sequence_number": 0,
                "output_index": item.position,
                "item": self._output[-1],
            }
        )
        if self._queue:
            self._open_head()

    async def _store(self, reply: Reply) -> None:
        """This comes before the end is sent, so that a client may continue at once, anywhere."""
        if self._resource["store"]:
            await self._chain.extend(self._resource["id"], reply.message)

    def _finished(self, reply: Reply) -> emit.ResponseResource:
        reason = cut_short(reply)
        return {
            **self._resource,
            "status": "incomplete" if reason else "completed",
            "completed_at": None if reason else int(time()),
            "incomplete_details": {"reason": reason} if reason else None,
            "output": self._output,
            "usage": wire_usage(reply.usage),
        }


def _status(part: Part | None, reply: Reply, *, is_last: bool) -> emit.MessageStatus:
    return "incomplete" if cut_short(reply) and (is_last or _may_be_cut(part)) else "completed"


def _may_be_cut(part: Part | None) -> bool:
    if not isinstance(part, ToolCall) or part.kind != "function":
        return False
    return not is_json_object(part.arguments)
