"""What one WebSocket remembers of its `store: false` responses. None of it reaches the store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from turnwire.gateway._failure import Failure
from turnwire.gateway._load import Load
from turnwire.gateway._store.interface import Record

_MOST_LANES = 32


class _Kept(NamedTuple):
    records: dict[str, Record]
    size: int


class SocketMemory:
    """For each `stream_id`, the chain of its latest response. The oldest lanes go first."""

    def __init__(self, most_bytes: int, load: Load) -> None:
        self._load = load
        self._most_bytes = most_bytes
        self._lanes: dict[str | None, _Kept] = {}

    def find(self, id: str) -> Record | None:
        return next((kept.records[id] for kept in self._lanes.values() if id in kept.records), None)

    def keep(self, lane: str | None, records: Sequence[Record]) -> None:
        lanes = self._lanes
        lanes.pop(lane, None)
        size = sum(len(record.value) for record in records)
        lanes[lane] = _Kept({record.key: record for record in records}, size)
        while len(lanes) > _MOST_LANES or not self._count():
            del lanes[next(iter(lanes))]

    def evict(self, id: str) -> None:
        """A lane that has gone on from it stays."""
        for lane, (records, _) in list(self._lanes.items()):
            if id in records and all(record.parent != id for record in records.values()):
                del self._lanes[lane]
        self._count()

    def _count(self) -> bool:
        """Count what is kept against the gateway's limit, and say whether there is room for it."""
        self._load.release()
        if (size := sum(kept.size for kept in self._lanes.values())) > self._most_bytes:
            return False
        try:
            self._load.add(size)
        except Failure:
            return False
        return True


class Lane(NamedTuple):
    """One turn's view of the memory."""

    memory: SocketMemory
    stream_id: str | None

    def find(self, id: str) -> Record | None:
        return self.memory.find(id)

    def keep(self, records: Sequence[Record]) -> None:
        self.memory.keep(self.stream_id, records)
