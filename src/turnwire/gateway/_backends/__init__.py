"""What answers a request: the user's agent, or an upstream model server."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from typing import Protocol, TypeAlias

from turnwire._vocabulary.errors import ConfigError
from turnwire._vocabulary.events import Event
from turnwire.gateway._context import RequestContext
from turnwire.gateway._request import Request
from turnwire.gateway._settings import Settings

Events: TypeAlias = AsyncGenerator[Event, None]


class Backend(Protocol):
    takes_images: bool
    takes_files: bool

    def answer(self, request: Request, session_key: str, context: RequestContext) -> Events:
        """Yield the SDK's events, to a `ReplyEnd` or a `Failure`. Only a stream needs the rest."""

    async def models(self) -> list[str]: ...

    async def close(self) -> None: ...


def open_backend(settings: Settings) -> Backend:
    if "agent" in settings:
        from turnwire.gateway._backends.agent import AgentBackend

        return AgentBackend(settings["agent"])
    if "upstream" in settings:
        from turnwire.gateway._backends.upstream import UpstreamBackend

        return UpstreamBackend(settings)
    raise ConfigError(
        "There is nothing to answer with. Pass --upstream URL or --agent module:name "
        "(in Python, upstream= or agent=)."
    )


def leave_out_hosted_tools(request: Request, context: RequestContext, why: str) -> None:
    if request.tools.hosted:
        request.tools.hosted, request.tools.hosted_choice = [], None
        context.notice("tool_dropped", "A hosted tool was left out", why, "There is nothing to do.")
