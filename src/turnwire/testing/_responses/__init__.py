"""The fake's Responses endpoint."""

from __future__ import annotations

from turnwire._capabilities.models import ModelTable
from turnwire.testing._field import Field
from turnwire.testing._responses.items import turn_items
from turnwire.testing._responses.ledger import Ledger
from turnwire.testing._responses.output import ResponsesOutput
from turnwire.testing._responses.rules import check_request
from turnwire.testing._steps import Turn


class ResponsesEndpoint:
    def __init__(self, models: ModelTable) -> None:
        self._models = models
        self._ledger = Ledger()

    def check(self, request: Field) -> None:
        check_request(request, self._models, self._ledger)

    def write(self, request: Field, turn: Turn) -> ResponsesOutput:
        items = turn_items(request, turn)
        self._ledger.record(items, stored=request["store"].flag(default=True))
        return ResponsesOutput(request, turn, items)
