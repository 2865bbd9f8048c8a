"""The store that replicas share. A record is a hash of `value` and `parent`."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as LostConnectionError
from redis.exceptions import RedisError

from turnwire._vocabulary.errors import ConfigError
from turnwire.gateway._store.interface import Record, StoreError

_PREFIX = "turnwire:1:"
"""The number is the version of this layout."""

_SECONDS = 4
_WALK = """
local found, key = {}, ARGV[2]
while key ~= '' and #found < tonumber(ARGV[3]) do
    local record = redis.call('HMGET', ARGV[1] .. key, 'value', 'parent')
    if not record[1] then break end
    found[#found + 1] = {key, record[1], record[2]}
    key = record[2]
end
return found
"""


class RedisStore:
    def __init__(self, url: str) -> None:
        self._url = url
        try:
            self._host = f"{urlsplit(url).hostname}:{urlsplit(url).port or 6379}"
            self._client = self._connect()
        except (ValueError, TypeError):
            raise ConfigError(
                "The store's URL is not valid. Write redis://[:PASSWORD@]HOST[:PORT][/DB], with "
                "the password percent-encoded."
            ) from None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def put(self, records: Sequence[Record], renew: Sequence[str], ttl: float) -> None:
        with self._using() as client:
            batch = client.pipeline()
            for key, value, parent in records:
                batch.hset(_PREFIX + key, mapping={"value": value, "parent": parent or ""})
            for key in (*(record.key for record in records), *renew):
                batch.pexpire(_PREFIX + key, math.ceil(ttl * 1000))
            await batch.execute()

    async def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        with self._using() as client:
            batch = client.pipeline(transaction=False)
            for key in keys:
                batch.hget(_PREFIX + key, "value")
            values = await batch.execute()
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    async def delete(self, keys: Sequence[str]) -> bool:
        with self._using() as client:
            return bool(await client.delete(*(_PREFIX + key for key in keys)))

    async def chain(self, key: str, limit: int) -> list[Record]:
        with self._using() as client:
            rows = await client.eval(_WALK, 0, _PREFIX, key, limit)
        return [Record(own.decode(), value, parent.decode() or None) for own, value, parent in rows]

    async def secret(self, candidate: bytes) -> bytes:
        with self._using() as client:
            batch = client.pipeline()
            batch.set(f"{_PREFIX}seal", candidate, nx=True)
            batch.get(f"{_PREFIX}seal")
            return bytes((await batch.execute())[1])

    async def close(self) -> None:
        if self._loop is asyncio.get_running_loop():
            await self._client.aclose()

    def _connect(self) -> Redis:
        pool = BlockingConnectionPool.from_url(
            self._url,
            max_connections=64,
            timeout=_SECONDS,
            socket_timeout=_SECONDS,
            socket_connect_timeout=_SECONDS,
            # Every command here can be repeated, and a pooled connection may have gone stale.
            retry=Retry(NoBackoff(), 1, (LostConnectionError,)),
        )
        return Redis.from_pool(pool)

    @contextmanager
    def _using(self) -> Iterator[Redis]:
        if self._loop is not (loop := asyncio.get_running_loop()):  # A pool serves one loop.
            self._client, self._loop = self._connect(), loop
        try:
            yield self._client
        except (RedisError, OSError) as error:
            # Redis quotes the command that failed, and ours hold conversations.
            why = str(error).rpartition("caused error: ")[2].partition(", with args")[0][:200]
            message = f"The store at {self._host} cannot be used: {why.rstrip('.')}."
            raise StoreError(message) from None
