"""An amount of something scarce, such as memory or threads, that all tokens draw on."""

from __future__ import annotations

import threading

from turnwire.gateway._admission import too_many
from turnwire.gateway._settings import Settings


class Holdings:
    """What each token holds. This outlives a reload, and the limit does not."""

    def __init__(self) -> None:
        self.total = 0
        self.by_scope: dict[str, int] = {}
        self.lock = threading.Lock()


class Quota:
    """With several tokens, one gets at most half of what the others leave."""

    def __init__(self, holdings: Holdings, limit: int, what: str, settings: Settings) -> None:
        self._holdings = holdings
        self._limit = limit
        self._what = what
        self._is_shared = len(settings["tokens"]) > 1

    def take(self, scope: str, amount: int) -> None:
        holdings = self._holdings
        with holdings.lock:
            own, total = holdings.by_scope.get(scope, 0) + amount, holdings.total + amount
            if total > self._limit:
                raise too_many(f"The gateway is at its limit of {self._limit} {self._what}.", 1)
            if self._is_shared and own > self._limit - total:
                raise too_many(f"This token has its share of the gateway's {self._what}.", 1)
            holdings.by_scope[scope], holdings.total = own, total

    def give_back(self, scope: str, amount: int) -> None:
        holdings = self._holdings
        with holdings.lock:
            holdings.total -= amount
            if own := holdings.by_scope.pop(scope) - amount:
                holdings.by_scope[scope] = own
