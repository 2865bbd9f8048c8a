"""The fake's Chat Completions endpoint."""

from __future__ import annotations

from turnwire._capabilities.models import ModelTable
from turnwire.testing._chat.output import ChatOutput
from turnwire.testing._chat.rules import check_reasoning_returned, check_request
from turnwire.testing._field import Field
from turnwire.testing._steps import Turn


class ChatEndpoint:
    def __init__(self, models: ModelTable, *, open_reasoning: bool) -> None:
        self._models = models
        self._open_reasoning = open_reasoning
        self._reasoning_by_call: dict[str, set[str]] = {}

    def check(self, request: Field) -> None:
        check_request(request, self._models)
        if self._open_reasoning:
            check_reasoning_returned(request["messages"], self._reasoning_by_call)

    def write(self, request: Field, turn: Turn) -> ChatOutput:
        reasoning = (turn.reasoning or "") if self._open_reasoning else ""
        output = ChatOutput(request, turn, reasoning)
        if self._open_reasoning:
            for call in output.calls:
                self._reasoning_by_call.setdefault(call["id"], set()).add(reasoning)
        return output
