"""The fake's `/responses/compact`. A turn's text is what the compaction item holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from turnwire.testing._field import Field
from turnwire.testing._output import new_id, script_error
from turnwire.testing._responses import ResponsesEndpoint
from turnwire.testing._responses.items import Item
from turnwire.testing._responses.output import ResponsesOutput
from turnwire.testing._steps import Turn
from turnwire_schemas.responses import accept, emit


class CompactEndpoint:
    def __init__(self, responses: ResponsesEndpoint) -> None:
        self._responses = responses

    def check(self, request: Field) -> None:
        request.check_names(accept.CompactResponseMethodPublicBody.__struct_encode_fields__)
        self._responses.check(Field({name: request[name].value for name in ("model", "input")}))

    def write(self, request: Field, turn: Turn) -> ResponsesOutput:
        if turn.calls or turn.items or turn.stop or turn.refusal:
            raise script_error("a compaction takes a step of plain text.")
        return _Compacted(request, turn, [])


class _Compacted(ResponsesOutput):
    def __init__(self, request: Field, turn: Turn, items: Sequence[Item]) -> None:
        super().__init__(request, turn, items)
        given = request["input"].value
        entries = given if isinstance(given, list) else [{"role": "user", "content": given}]
        kept = {"type": "message", "status": "completed"}
        self._output = [
            *(
                {**entry, **kept, "id": new_id("msg_")}
                for entry in entries
                if entry.get("role") == "user"
            ),
            {
                "type": "compaction",
                "id": new_id("cmp_"),
                "encrypted_content": f"sealed:{turn.text}",
            },
        ]

    def body(self) -> emit.Response:
        response = super().body()
        answer = {name: response.get(name) for name in ("id", "created_at", "usage")}
        return cast(
            "emit.Response", answer | {"object": "response.compaction", "output": self._output}
        )
