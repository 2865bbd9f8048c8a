"""Everything that the settings make. A request takes it once, and so sees one version of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from turnwire._client.memory import BoundedSet
from turnwire.gateway._access import Tokens
from turnwire.gateway._admission import Admission
from turnwire.gateway._backends import open_backend
from turnwire.gateway._handler import Handler
from turnwire.gateway._policy import Policy
from turnwire.gateway._settings import Settings
from turnwire.gateway._store import open_store
from turnwire.gateway._store.state import State


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    settings: Settings = field(repr=False)
    tokens: Tokens
    policy: Policy
    handler: Handler
    state: State
    requests: Admission
    sockets: Admission
    explained: BoundedSet
    """The notices that the log has spelt out."""

    async def close(self) -> None:
        await self.handler.close()
        await self.state.close()


def open_runtime(settings: Settings) -> Runtime:
    """Whatever needs a connection makes it on first use, since a mounted app has no lifespan."""
    tokens, backend = Tokens(settings["tokens"]), open_backend(settings)
    return Runtime(
        settings=settings,
        tokens=tokens,
        handler=Handler(backend, settings["allow_models"]),
        state=State(open_store(settings.get("store")), settings),
        policy=Policy(settings, backend.takes),
        requests=Admission(settings["max_concurrent"], "requests"),
        sockets=Admission(settings["max_sockets"], "WebSockets"),
        explained=BoundedSet(1000),
    )
