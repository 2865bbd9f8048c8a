"""Assembling tool calls from fragments, whose `index`, `id` and `name` are all unreliable."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from turnwire._endpoints.chat.lowering import restore
from turnwire._endpoints.chat.reasoning import signature_item
from turnwire._endpoints.draft import Draft, OpenPart
from turnwire._endpoints.exchange import arguments_text
from turnwire._vocabulary.errors import ProtocolError
from turnwire._vocabulary.json_text import JsonObject, parse_object
from turnwire._vocabulary.parts import Reasoning, ToolCall
from turnwire._vocabulary.tools import ToolSpec
from turnwire_schemas.chat.read import ChatCompletionMessageToolCall

CALL_RANK = 1000


class _Call:
    __slots__ = ("id", "index", "kind", "name", "named_again", "opened", "pieces", "signature")

    def __init__(self, index: int | None) -> None:
        self.index = index
        self.id = self.name = ""
        self.kind: Literal["function", "custom"] = "function"
        self.pieces: list[str] = []
        self.named_again = False
        self.signature: JsonObject | None = None
        self.opened: OpenPart | None = None

    def has_whole_arguments(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            parse_object("".join(self.pieces))
        except ValueError:
            return False
        return True


class Calls:
    def __init__(self, draft: Draft, tools: Mapping[str, ToolSpec]) -> None:
        self._draft = draft
        self._tools = tools
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._started = 0

    def add(self, fragment: ChatCompletionMessageToolCall, *, is_whole: bool) -> None:
        function, custom = fragment.function, fragment.custom
        is_custom = bool(custom and (custom.name or custom.input))
        if custom and is_custom:
            name, piece = custom.name or "", custom.input or ""
        else:
            name = (function and function.name) or ""
            piece = arguments_text(function.arguments) if function else ""
        id = fragment.id or ""
        if not (is_whole or id or name or piece or fragment.extra_content):
            return
        call = None if is_whole else self._continued(fragment.index, id, name, piece)
        if call is None:
            call = self._open(fragment.index, name)
        elif id and id == call.id and name and piece and call.pieces == [piece]:
            piece = "" if call.has_whole_arguments() else piece  # the whole call, sent again
        if id and not call.id:
            call.id, self._by_id[id] = id, call
        if name and not call.pieces:  # it may come in pieces, or again and again
            call.name = name if name.startswith(call.name) else call.name + name
        call.named_again = bool(name and call.pieces) or (call.named_again and not piece)
        call.name = call.name or name
        call.signature = fragment.extra_content or call.signature
        if is_custom:
            call.kind = "custom"
        if piece:
            call.pieces.append(piece)
            if call.opened is not None:
                call.opened.write(piece)
        if call.opened is None:
            self._start_ready()

    def finish(self) -> None:
        for position, call in enumerate(self._calls):
            if not call.name:
                raise ProtocolError("The server sent a tool call without a name.")
            if not call.id:
                call.id = f"c{os.urandom(4).hex()}"  # nine characters suit every server
                self._draft.notices.add(
                    "call_id_invented",
                    "A tool call was given an id",
                    "the server sent none",
                    "There is nothing to do.",
                )
            if call.signature:
                item = signature_item(position, call.signature)
                part = Reasoning(item=item, origin=self._draft.origin)
                self._draft.end(self._draft.start(part, CALL_RANK + position - 0.5), part)
            self._draft.end(call.opened or self._start(call, position))

    def _continued(self, index: int | None, id: str, name: str, piece: str) -> _Call | None:
        """Return the call that a fragment continues, or None if it begins another."""
        known = self._by_id.get(id)
        if known is not None and (index is None or known.index in (None, index) or not name):
            return self._by_index[index] if self._holds(index, id) else known
        call = self._by_index.get(index) if index is not None else None
        if call is None and self._calls and (index is None or self._calls[-1].index is None):
            call = self._calls[-1]
        if call is None or not call.name:
            return call
        if name and id and call.id:
            # A new id on a named fragment: a new call, unless it is plainly the rest of this one.
            is_rest = name == call.name and piece and not piece.lstrip().startswith("{")
            return call if is_rest and call.kind == "function" else None
        if name and name != call.name and (call.pieces or not call.id):
            return None
        begins = (name or call.named_again) and piece.lstrip().startswith("{")
        return None if begins and call.has_whole_arguments() else call

    def _holds(self, index: int | None, id: str) -> bool:
        return index in self._by_index and index is not None and self._by_index[index].id == id

    def _open(self, index: int | None, name: str) -> _Call:
        call, before = _Call(index), self._by_index.get(index)
        if not name and before is not None and before.named_again:
            call.name = before.name
        self._calls.append(call)
        self._by_index[index] = call
        return call

    def _start_ready(self) -> None:
        """Announce, in order, the calls whose identity is settled."""
        while self._started < len(self._calls):
            call = self._calls[self._started]
            spec = self._tools.get(call.name)
            is_lowered = spec is not None and spec.kind != call.kind
            is_named = call.pieces or self._started < len(self._calls) - 1
            if not (call.id and call.name and is_named) or is_lowered:
                return
            self._start(call, self._started)
            self._started += 1

    def _start(self, call: _Call, position: int) -> OpenPart:
        arguments = "".join(call.pieces)
        whole = ToolCall(call.id, call.name, arguments, kind=call.kind)
        restored = restore(whole, self._tools.get(call.name))
        call.opened = self._draft.start(replace(restored, arguments=""), CALL_RANK + position)
        call.opened.write(restored.arguments)
        return call.opened
