"""Which items, beside function and custom calls, wait for the client."""

from __future__ import annotations

from msgspec import Raw

from turnwire._vocabulary.wire import decode
from turnwire_schemas.responses.read import OUTPUT_ITEM, ToolSearchCall


def pending_id(raw: Raw, type: str) -> str | None:
    """Return the id that an answer would name, if the item is of a kind that takes one."""
    item = decode(raw, ToolSearchCall)  # it has all the fields that decide
    if type.endswith("_approval_request"):
        return item.id or None
    if not type.endswith("_call") or item.execution == "server":
        return None
    # The spec gives each call that a client answers an output item. A call that the spec does not
    # know must not pass for a final answer either.
    takes_answer = f"{type}_output" in OUTPUT_ITEM or type not in OUTPUT_ITEM
    return item.call_id or None if takes_answer or item.execution == "client" else None
