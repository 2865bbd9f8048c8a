"""Why a completion stopped."""

from __future__ import annotations

from turnwire._vocabulary.messages import StopReason

_FAILED = frozenset({"error", "abort", "aborted", "insufficient_system_resource", "network_error"})

# Other servers' words for an early end. Their last call may be half written.
_CUT_SHORT = frozenset({"model_length", "max_tokens", "model_context_window_exceeded"})


def has_failed(finish_reason: str) -> bool:
    # Gemini discards a call that it cannot read or did not expect, and says so only here.
    is_bad_call = "malformed" in finish_reason or "unexpected_tool_call" in finish_reason
    return is_bad_call or finish_reason in _FAILED


def stop_reason(finish_reason: str | None, has_calls: bool) -> StopReason:
    if finish_reason == "length":
        return StopReason.MAX_TOKENS
    if finish_reason == "content_filter":
        return StopReason.REFUSAL
    if has_calls and finish_reason not in _CUT_SHORT:  # servers say "stop" here too
        return StopReason.TOOL_USE
    return StopReason.END_TURN if finish_reason == "stop" else StopReason.UNKNOWN
