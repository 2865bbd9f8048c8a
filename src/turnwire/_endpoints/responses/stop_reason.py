"""Why a response stopped."""

from __future__ import annotations

from turnwire._vocabulary.messages import StopReason

FAILED_STATUSES = frozenset({"failed", "cancelled", "in_progress", "queued"})

_INCOMPLETE = {"max_output_tokens": StopReason.MAX_TOKENS, "content_filter": StopReason.REFUSAL}


def stop_reason(status: str | None, incomplete_reason: str | None, has_calls: bool) -> StopReason:
    if not status or status == "completed":
        return StopReason.TOOL_USE if has_calls else StopReason.END_TURN
    if status == "incomplete":
        return _INCOMPLETE.get(incomplete_reason or "", StopReason.UNKNOWN)
    return StopReason.UNKNOWN
