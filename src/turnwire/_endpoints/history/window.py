"""Where a request starts: at the last compaction that its server can read."""

from __future__ import annotations

from collections.abc import Container

from turnwire._endpoints.history.replay import fingerprint, history_is_gone
from turnwire._endpoints.history.turns import AssistantTurn, Turn, UserTurn
from turnwire._endpoints.notices import Notices
from turnwire._vocabulary.compaction import Compaction, Cut, cut_at, find_cuts, leading_instructions
from turnwire._vocabulary.messages import Message, SystemMessage
from turnwire._vocabulary.parts import OpaqueItem, Origin, is_same_place


def last_readable_cut(
    messages: list[Message], origin: Origin, refused: Container[int], notices: Notices
) -> Cut | None:
    for compaction, index in find_cuts(messages):
        if compaction.origin and not is_same_place(compaction.origin, origin):
            why = f"it came from {compaction.origin.endpoint} at {compaction.origin.host!r}"
        elif compaction.items and origin.endpoint == "chat":
            why = "Chat Completions has no such item"
        elif any(fingerprint(part) in refused for part in _parts(compaction)):
            why = "this server has refused it"
        else:
            return cut_at(messages, compaction, index)
        if len(leading_instructions(messages)) >= len(cut_at(messages, compaction, index).replaced):
            raise history_is_gone(why)
        notices.add("compaction_dropped", "A compaction was replaced by its history", why)
    return None


def opening_turns(cut: Cut) -> list[Turn]:
    compaction = cut.compaction
    has_own = any(item.get("role") in ("system", "developer") for item in compaction.items)
    instructions = () if has_own else leading_instructions(cut.replaced)
    turns: list[Turn] = [entry for entry in instructions if isinstance(entry, SystemMessage)]
    if compaction.items:
        return [*turns, AssistantTurn([*_parts(compaction)], [])]
    return [*turns, UserTurn([f"[A summary of the conversation so far]\n{compaction.summary}"])]


def _parts(compaction: Compaction) -> list[OpaqueItem]:
    return [OpaqueItem(type=str(item.get("type")), item=item) for item in compaction.items]
