"""A store's records, kept apart by token. Messages are kept as a saved conversation."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256

from turnwire._vocabulary.codec import saved_format
from turnwire._vocabulary.messages import Message
from turnwire.gateway._failure import Failure
from turnwire.gateway._settings import Settings
from turnwire.gateway._store.interface import Record, Store, StoreError


class State:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._ttl = settings["store_ttl"]
        configured = settings.get("seal_key")
        self._seal_key = sha256(configured.encode()).digest() if configured else None

    async def seal_key(self) -> bytes:
        if self._seal_key is None:
            with _reported():
                self._seal_key = await self._store.secret(os.urandom(32))
        return self._seal_key

    async def put(self, scope: str, records: Sequence[Record], renew: Sequence[str]) -> None:
        scoped = [
            Record(f"{scope}:{id}", value, parent and f"{scope}:{parent}")
            for id, value, parent in records
        ]
        with _reported():
            await self._store.put(scoped, [f"{scope}:{id}" for id in renew], self._ttl)

    async def get(self, scope: str, ids: Sequence[str]) -> dict[str, bytes]:
        with _reported():
            found = await self._store.get([f"{scope}:{id}" for id in ids])
        return {_id_of(key): value for key, value in found.items()}

    async def delete(self, scope: str, ids: Sequence[str]) -> bool:
        with _reported():
            return await self._store.delete([f"{scope}:{id}" for id in ids])

    async def chain(self, scope: str, id: str, limit: int) -> list[Record]:
        with _reported():
            records = await self._store.chain(f"{scope}:{id}", limit)
        return [Record(_id_of(key), value, up and _id_of(up)) for key, value, up in records]

    async def owner(self, scopes: Sequence[str]) -> str:
        with _reported():
            return await self._store.owner(scopes)

    async def hit(self, scope: str, limit: int, seconds: float) -> float:
        with _reported():
            return await self._store.hit(f"rate:{scope}", limit, seconds)

    async def spend(self, scope: str, day: int, tokens: int) -> int:
        """Add to what was spent on a day, and return the total."""
        with _reported():
            return await self._store.add(f"spent:{scope}:{day}", tokens, 2 * 24 * 3600)

    async def close(self) -> None:
        await self._store.close()


def write_messages(messages: Sequence[Message]) -> bytes:
    return saved_format.dump(None, messages, indent=None).encode()


def read_messages(value: bytes) -> list[Message]:
    try:
        return saved_format.parse(value)[1]
    except ValueError:
        raise unreadable() from None


def unreadable() -> Failure:
    cause = "A stored record is damaged, or is from a newer turnwire."
    message = "The stored history cannot be read. Send the whole conversation instead."
    return Failure(500, "server_error", message, cause=cause)


def _id_of(key: str) -> str:
    return key.partition(":")[2]


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        message = "The gateway cannot reach its store. Try again."
        raise Failure(503, "server_error", message, retry_after=1, cause=str(error)) from error
