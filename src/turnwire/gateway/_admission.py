"""How much may be in progress at once in one process."""

from __future__ import annotations

from turnwire.gateway._failure import Failure


class Admission:
    """A `with` block holds one of its slots. If none is free, entering fails with a 429."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit = limit
        self._what = what
        self._taken = 0

    def __enter__(self) -> None:
        if self._taken >= self._limit:
            message = (
                f"The gateway is at its limit of {self._limit} {self._what}. "
                "Please try again in 1s."
            )
            raise Failure(429, "rate_limit_exceeded", message, retry_after=1)
        self._taken += 1

    def __exit__(self, *exception: object) -> None:
        self._taken -= 1
