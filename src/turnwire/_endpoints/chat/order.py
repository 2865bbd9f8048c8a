"""Messages in an order that a server's chat template takes."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, TypeAlias, cast

from turnwire._endpoints.notices import Notices

if TYPE_CHECKING:
    from turnwire_schemas.chat import write

_Messages: TypeAlias = "list[write.ChatCompletionRequestMessage]"


def reply_to_results(messages: _Messages, reply: str, notices: Notices) -> _Messages:
    mended: _Messages = []
    for message in messages:
        if message["role"] == "user" and mended and mended[-1]["role"] == "tool":
            what = "A short assistant message was added after a tool result"
            notices.add("reply_added", what, "this server refuses a user message there")
            mended.append({"role": "assistant", "content": reply})
        mended.append(message)
    return mended


def merge_neighbours(messages: _Messages, notices: Notices) -> _Messages:
    merged: _Messages = []
    for role, run in groupby(messages, key=lambda message: message["role"]):
        group = list(run)
        if len(group) > 1 and role in ("user", "assistant"):
            what = "Messages in a row of one role were sent as one"
            notices.add("messages_merged", what, "this server's templates need roles to alternate")
            # Only the last can have calls, since their results follow it.
            fields = {key: value for message in group for key, value in message.items()}
            fields["content"] = _joined([message.get("content") for message in group])
            group = [cast("write.ChatCompletionRequestMessage", fields)]
        merged += group
    return merged


def _joined(contents: list[object]) -> object:
    if all(isinstance(content, str | None) for content in contents):
        return "\n\n".join(str(content) for content in contents if content)
    parts: list[object] = []
    for content in filter(None, contents):
        parts += content if isinstance(content, list) else [{"type": "text", "text": content}]
    return parts
