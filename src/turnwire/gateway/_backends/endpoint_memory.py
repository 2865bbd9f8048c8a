"""Which models an upstream serves only on Chat, though their names say Responses."""

from __future__ import annotations

from time import monotonic

_SECONDS = 300
_MOST_MODELS = 256


class ChatOnlyModels:
    """It forgets after a while, since a server may be upgraded or may have been restarting."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def __contains__(self, model: str) -> bool:
        return monotonic() < self._until.get(model, 0)

    def add(self, model: str) -> None:
        self._until.pop(model, None)
        self._until[model] = monotonic() + _SECONDS
        if len(self._until) > _MOST_MODELS:
            del self._until[next(iter(self._until))]
