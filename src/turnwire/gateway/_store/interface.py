"""What the gateway needs from a store: records that expire, each of which may follow another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class StoreError(Exception):
    """The store cannot be used. The text is for the operator, and holds no password."""


class Record(NamedTuple):
    key: str
    value: bytes
    parent: str | None = None


class Store(Protocol):
    async def put(self, records: Sequence[Record], renew: Sequence[str], ttl: float) -> None:
        """Keep new records for `ttl` seconds, and those at the keys `renew` for as long."""

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Return the values that exist."""

    async def delete(self, keys: Sequence[str]) -> bool:
        """Remove records, and say whether any of them existed."""

    async def chain(self, key: str, limit: int) -> list[Record]:
        """Return a record, its parent and so on, as far as they exist, and at most `limit`."""

    async def secret(self, candidate: bytes) -> bytes:
        """Return the store's one secret, which never expires. The first candidate becomes it."""

    async def owner(self, scopes: Sequence[str]) -> str:
        """Return the scope that these stand for, and remember that for ever.

        It is that of the last one which has an owner, or else the last one that has records, or
        else the last one.
        """

    async def hit(self, key: str, limit: int, seconds: float) -> float:
        """Count one more in a sliding window and return 0, or else return the seconds to wait."""

    async def add(self, key: str, amount: int, ttl: float) -> int:
        """Add to a counter that is kept for `ttl` seconds, and return its total."""

    async def close(self) -> None:
        """Let go of the connection. The next use makes another."""
