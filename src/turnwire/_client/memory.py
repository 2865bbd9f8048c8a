"""The little that a client remembers between calls."""

from __future__ import annotations

import threading
from collections import OrderedDict


class BoundedSet:
    """A thread-safe set of hashes that forgets its oldest ones."""

    __slots__ = ("_capacity", "_lock", "_members")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._members: OrderedDict[object, None] = OrderedDict()

    def __contains__(self, member: object) -> bool:
        return member in self._members

    def __len__(self) -> int:
        return len(self._members)

    def add(self, member: int) -> bool:
        """Return whether the member is new."""
        with self._lock:
            is_new = member not in self._members
            self._members[member] = None
            self._members.move_to_end(member)
            if len(self._members) > self._capacity:
                self._members.popitem(last=False)
        return is_new
