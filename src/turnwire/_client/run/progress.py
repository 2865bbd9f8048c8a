"""How far a run has come, as its messages show."""

from __future__ import annotations

from turnwire._client.run.open_calls import is_users
from turnwire._client.run.typed_output import is_correction
from turnwire._vocabulary.messages import AssistantMessage, Message, StopReason, ToolResult
from turnwire._vocabulary.parts import Refusal, Text
from turnwire._vocabulary.reply import Reply


def has_result(messages: list[Message], *, is_checkpointed: bool) -> bool:
    """Whether a tool has answered in the work that these leave unfinished."""
    # A checkpoint that ends in a valid answer is not run, so one that is run has yet to get one.
    is_unanswered = (
        is_checkpointed and bool(messages) and isinstance(messages[-1], AssistantMessage)
    )
    for message in reversed(messages):
        if isinstance(message, ToolResult):
            return True
        if is_correction(message):
            is_unanswered = True
        elif is_users(message) or (isinstance(message, AssistantMessage) and not is_unanswered):
            break
    return False


def is_answer(message: AssistantMessage) -> bool:
    if message.stop_reason is not None:
        return message.stop_reason is StopReason.END_TURN
    # Nothing says how an imported one ended, so its parts must show it.
    last = message.parts[-1] if message.parts else None
    is_refused = any(isinstance(part, Refusal) for part in message.parts)
    return isinstance(last, Text) and last.phase != "commentary" and not is_refused


def is_final(reply: Reply) -> bool:
    return not reply.tool_calls or reply.stop_reason is StopReason.REFUSAL
