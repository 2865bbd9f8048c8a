"""The ASGI app: it finds the route, checks the token, admits the request and reports it."""

from __future__ import annotations

from importlib import import_module

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from turnwire._vocabulary.errors import ConfigError
from turnwire.gateway import _models
from turnwire.gateway._context import RequestContext
from turnwire.gateway._frontend import FRONTENDS
from turnwire.gateway._routes import Inbound, Route, RouteTable
from turnwire.gateway._runtime import Runtime, open_runtime
from turnwire.gateway._settings import Settings
from turnwire.gateway._sinks import send_failure, send_json

_HEALTH = "/health"


class Gateway:
    def __init__(self, settings: Settings) -> None:
        packages = [package for switch, package in FRONTENDS.items() if settings.get(switch)]
        if not packages:
            flags = " or ".join(f"--{switch.replace('_', '-')}" for switch in FRONTENDS)
            raise ConfigError(
                f"No route is switched on. Pass {flags} (in Python, responses=True), or set "
                "gateway.http.endpoints.responses.enabled = true in the file."
            )
        self.runtime = open_runtime(settings)
        routes = [Route("GET", _HEALTH, _health, needs_token=False), *_models.ROUTES]
        for package in packages:
            routes += import_module(package).open_frontend()
        self._routes = RouteTable(routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        runtime = self.runtime
        context = RequestContext(scope.get("method", "WEBSOCKET"), Headers(scope=scope))
        try:
            await self._serve(runtime, context, scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            if context.status is not None:
                raise
            refuse = _as_denial(scope, send) if scope["type"] == "websocket" else send
            await send_failure(refuse, context, context.failure_of(error))
        finally:
            if context.route != _HEALTH:
                context.report(runtime.explained)
        return None

    async def _serve(
        self, runtime: Runtime, context: RequestContext, scope: Scope, receive: Receive, send: Send
    ) -> None:
        found = self._routes.match(scope["path"].removeprefix(scope.get("root_path", "")))
        context.route, headers = found.template, context.request_headers
        if found.needs_token:
            context.caller = runtime.tokens.identify(headers.get("authorization", ""))
        route = found.route(context.method, headers)
        inbound = Inbound(runtime, context, found.name, scope, receive, send)
        if not route.needs_token:
            return await route.serve(inbound)
        with runtime.sockets if route.method == "WEBSOCKET" else runtime.requests:
            return await route.serve(inbound)

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.runtime.close()
        await send({"type": "lifespan.shutdown.complete"})


async def _health(inbound: Inbound) -> None:
    await send_json(inbound.send, inbound.context, {"status": "ok"})


def _as_denial(scope: Scope, send: Send) -> Send:
    """Answer a WebSocket handshake with an HTTP response, or as nearly as the server allows."""

    async def deny(message: Message) -> None:
        if "websocket.http.response" in (scope.get("extensions") or ()):
            await send({**message, "type": f"websocket.{message['type']}"})
        elif message["type"] == "http.response.start":
            await send({"type": "websocket.close"})

    return deny
