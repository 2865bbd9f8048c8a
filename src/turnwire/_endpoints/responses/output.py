"""Telling which output item an event belongs to.

Ids change mid-stream on some servers, so `output_index` rules. Others send no index at all.
"""

from __future__ import annotations

from collections import defaultdict, deque

from msgspec import Raw

from turnwire._endpoints.corrections.messages import Echo
from turnwire._endpoints.draft import Draft
from turnwire._endpoints.responses.output_item import CALL_TYPES, Identity, OutputItem, identify


class Output:
    def __init__(self, draft: Draft, *, is_prose: bool) -> None:
        self._is_prose = is_prose
        self._texts: dict[str, str] = {}
        self._draft = draft
        self._items: list[OutputItem] = []
        self._by_index: dict[int, OutputItem] = {}
        self._by_id: dict[str, OutputItem] = {}
        self._by_type: defaultdict[str, deque[OutputItem]] = defaultdict(deque)
        self._finished_calls: set[bytes] = set()
        self._answered: set[str] = set()
        self._next_position = 0

    def growing(self, type: str, index: int | None, item_id: str | None) -> OutputItem | None:
        """Return the item that a delta is for, or None if that item is finished."""
        item = self._by_id.get(item_id or "") if index is None else self._by_index.get(index)
        if item is None or item.type != type:
            item = self._stray(type, index, item_id, item)
        return None if item.is_done else item

    def added(self, raw: Raw, index: int | None) -> None:
        type, ids, _ = identify(raw)
        item = self._find(type, index, ids)
        if item is not None and item.is_done and ids and item.ids.issuperset(ids):
            return  # the same event again
        is_repeat = item is not None and (item.added is None or item.ids.issuperset(ids or [""]))
        if item is None or item.is_done or not is_repeat:
            item = self._open(type, index, ids)
        item.begin(raw)

    def done(self, raw: Raw, index: int | None) -> None:
        type, ids, _ = identity = identify(raw)
        item = self._find(type, index, ids)
        if item is not None and item.is_done:
            if item.ids.issuperset(ids) and (ids or index is not None):
                return  # the same event again
            item = None
        if item is None and len(ids) == 2 and bytes(raw) in self._finished_calls:
            return  # the same call again, under another index
        if item is None and (waiting := self._first_open(type)):
            item = waiting if index is None or waiting.index is None else None
        self._finish(item or self._open(type, index, ids), raw, identity)

    def complete(self, final: list[Raw]) -> None:
        """End every item. The final output only supplies those that never had their own end."""
        if len(final) <= len(self._items) and all(item.is_whole for item in self._items):
            return
        if len(final) > sum(item.is_done for item in self._items):
            for position, (raw, item) in enumerate(zip(final, self._align(final), strict=True)):
                identity = identify(raw)
                item = item or self._open(identity[0], position, [])
                item.move_to(position)
                if not item.is_done:
                    self._finish(item, raw, identity)
        for raw in final if any(item.is_empty_call for item in self._items) else ():
            type, _, call_id = identity = identify(raw)
            if (
                (item := self._by_id.get(call_id or ""))
                and item.is_empty_call
                and item.type == type
            ):
                self._finish(item, raw, identity)
        for item in self._items:
            if not item.is_done:
                item.finish(None)
        last_text = max((item.position for item in self._items if item.text), default=-1)
        for item in self._items:
            item.settle(self._answered, is_followed_by_text=item.position < last_text)

    def _stray(
        self, type: str, index: int | None, item_id: str | None, item: OutputItem | None
    ) -> OutputItem:
        """Place a delta whose index or id led to `item`, which is not of its type."""
        if item is None or not _is_same_kind(item.type, type):
            item = self._by_id.get(item_id or "")
        if item is None or not _is_same_kind(item.type, type):
            latest = self._by_type[type][-1] if self._by_type[type] else None
            is_anonymous = index is None or (latest is not None and latest.index is None)
            item = latest if latest and is_anonymous and not latest.is_done else None
        return item or self._open(type, index, [item_id] if item_id else [])

    @property
    def has_unfinished_call(self) -> bool:
        return any(item.lacks_arguments for item in self._items)

    def _align(self, final: list[Raw]) -> list[OutputItem | None]:
        """Match the streamed items to the final ones by position, or failing that in order."""
        found = [identify(raw) for raw in final]
        slots: list[OutputItem | None] = [None] * len(final)
        indexes = [item.index for item in self._items]
        if len(set(indexes)) == len(indexes) and all(
            item.index is not None
            and 0 <= item.index < len(final)
            and found[item.index][0] == item.type
            for item in self._items
        ):
            return [self._by_index.get(position) for position in range(len(final))]
        placed = set()
        for position, (type, ids, _) in enumerate(found):
            item = self._find(type, None, ids)
            if item is not None and item not in placed:
                slots[position] = item
                placed.add(item)
        rest: defaultdict[str, deque[OutputItem]] = defaultdict(deque)
        for item in sorted(self._items, key=lambda item: item.position):
            if item not in placed:
                rest[item.type].append(item)
        return [
            slot or (rest[type].popleft() if rest[type] else None)
            for slot, (type, _, _) in zip(slots, found, strict=True)
        ]

    def _find(self, type: str, index: int | None, ids: list[str]) -> OutputItem | None:
        at_index = None if index is None else self._by_index.get(index)
        named = None
        for id in ids:
            if (item := self._by_id.get(id)) and item.type == type:
                # Servers that give every item the same index are told apart by their ids.
                if item.index == index:
                    return item
                if named is None and (index is None or not item.is_done):
                    named = item
        return at_index if at_index is not None and at_index.type == type else named

    def _first_open(self, type: str) -> OutputItem | None:
        items = self._by_type[type]
        while items and items[0].is_done:
            items.popleft()
        return items[0] if items else None

    def _open(self, type: str, index: int | None, ids: list[str]) -> OutputItem:
        position = self._next_position if index is None else index
        item = OutputItem(self._draft, type, index, position, is_prose=self._is_prose)
        self._next_position = max(self._next_position, item.position + 1)
        self._items.append(item)
        self._by_type[type].append(item)
        if index is not None:
            self._by_index[index] = item
        self._name(item, ids)
        return item

    def _name(self, item: OutputItem, ids: list[str]) -> None:
        if ids and ids[0] in self._texts and not (item.text or item.echo or item.is_done):
            item.echo = Echo(self._texts[ids[0]])
        for id in ids:
            item.ids.add(id)
            self._by_id[id] = item

    def _finish(self, item: OutputItem, raw: Raw, identity: Identity) -> None:
        type, ids, call_id = identity
        self._name(item, ids)
        if call_id and type.endswith("_output"):
            self._answered.add(call_id)
        if type in CALL_TYPES:
            self._finished_calls.add(bytes(raw))
        item.finish(raw)
        if ids and (text := item.finished_text):
            self._texts[ids[0]] = text


def _is_same_kind(found: str, expected: str) -> bool:
    return found == expected or (found in CALL_TYPES and expected in CALL_TYPES)
