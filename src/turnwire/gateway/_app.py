"""The ASGI app: routes, the token check and the limits."""

from __future__ import annotations

from importlib import import_module
from time import time

from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.requests import Request as HttpRequest
from starlette.types import Message, Receive, Scope, Send

from turnwire._client.memory import BoundedSet
from turnwire._vocabulary.errors import ConfigError
from turnwire.gateway._access import Tokens
from turnwire.gateway._backends import open_backend
from turnwire.gateway._body import check_shape
from turnwire.gateway._context import RequestContext
from turnwire.gateway._failure import Failure
from turnwire.gateway._frontend import FRONTENDS, Frontend, Services
from turnwire.gateway._handler import SESSION_HEADER, Handler
from turnwire.gateway._policy import Policy
from turnwire.gateway._relay import Relay, send_failure, send_json
from turnwire.gateway._settings import Settings
from turnwire.gateway._store import open_store
from turnwire.gateway._store.state import State

_HEALTH, _MODELS = "/health", "/v1/models"


class Gateway:
    """Whatever needs a connection makes it on first use, since a mounted app has no lifespan."""

    def __init__(self, settings: Settings) -> None:
        packages = [package for switch, package in FRONTENDS.items() if settings.get(switch)]
        if not packages:
            flags = " or ".join(f"--{switch.replace('_', '-')}" for switch in FRONTENDS)
            raise ConfigError(
                f"No route is switched on. Pass {flags} (in Python, responses=True), or set "
                "gateway.http.endpoints.responses.enabled = true in the file."
            )
        self._settings = settings
        self._tokens = Tokens(settings["tokens"])
        self._backend = backend = open_backend(settings)
        self._handler = Handler(backend, settings["allow_models"])
        self.state = State(open_store(settings.get("store")), settings)
        policy = Policy(
            settings, takes_images=backend.takes_images, takes_files=backend.takes_files
        )
        services = Services(settings, policy, self.state)
        doors: list[Frontend] = [
            import_module(package).open_frontend(services) for package in packages
        ]
        self._doors = {door.path: door for door in doors}
        self._methods = {_HEALTH: "GET", _MODELS: "GET"} | dict.fromkeys(self._doors, "POST")
        self._created = int(time())
        self._running = 0
        self._explained = BoundedSet(1000)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        if scope["type"] == "websocket":
            if "websocket.http.response" not in scope.get("extensions", ()):
                return await send({"type": "websocket.close"})
            send = _as_denial(send)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        # An unknown path is the client's own text, which stays out of the log.
        context = RequestContext(scope.get("method", "GET"), path if path in self._methods else "-")
        try:
            await self._route(scope, receive, send, context)
        except ClientDisconnect:
            pass
        except Exception as error:
            if context.status is not None:
                raise
            await send_failure(send, context, context.failure_of(error))
        finally:
            if path != _HEALTH:
                context.report(self._explained)
        return None

    async def _route(
        self, scope: Scope, receive: Receive, send: Send, context: RequestContext
    ) -> None:
        method = self._methods.get(context.route)
        if method is None:
            routes = ", ".join(f"{verb} {path}" for path, verb in self._methods.items())
            raise Failure(404, "not_found", f"There is no such route. These are served: {routes}.")
        headers = HTTPConnection(scope).headers
        if context.route != _HEALTH:
            context.caller = self._tokens.identify(headers.get("authorization", ""))
        if scope["type"] == "websocket" or headers.get("upgrade", "").lower() == "websocket":
            raise Failure(426, "websocket_not_supported", "There is no WebSocket mode. Use HTTP.")
        if context.method.replace("HEAD", "GET") != method:
            context.add_header("allow", method)
            raise Failure(405, "method_not_allowed", f"{context.route} takes only {method}.")
        if context.caller is None:
            return await send_json(send, context, 200, {"status": "ok"})
        if self._running >= (limit := self._settings["max_concurrent"]):
            message = f"The gateway is at its limit of {limit} requests. Please try again in 1s."
            raise Failure(429, "rate_limit_exceeded", message, retry_after=1)
        self._running += 1
        try:
            if context.route == _MODELS:
                return await self._list_models(send, context)
            return await self._answer(
                HttpRequest(scope, receive), send, context.caller.scope, context
            )
        finally:
            self._running -= 1

    async def _answer(
        self, http: HttpRequest, send: Send, scope: str, context: RequestContext
    ) -> None:
        door, heartbeat = self._doors[context.route], self._settings["heartbeat"]
        request, writer = await door.read(await self._read_body(http), scope, context)
        events = self._handler.handle(request, scope, http.headers.get(SESSION_HEADER), context)
        relay = Relay(writer, context, send, stream=request.stream, heartbeat=heartbeat)
        await relay.run(events, http.receive)

    async def _read_body(self, http: HttpRequest) -> bytes:
        limit = self._settings["max_body_bytes"]
        if http.headers.get("content-encoding", "identity").lower() != "identity":
            raise Failure(415, "unsupported_encoding", "Send the request without compression.")
        declared = http.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > limit:
            raise _too_large(limit)
        chunks, size = [], 0
        async for chunk in http.stream():
            if (size := size + len(chunk)) > limit:
                raise _too_large(limit)
            chunks.append(chunk)
        body = b"".join(chunks)
        check_shape(body, self._settings["max_depth"], self._settings["max_items"])
        return body

    async def _list_models(self, send: Send, context: RequestContext) -> None:
        data = [
            {"id": name, "object": "model", "created": self._created, "owned_by": "turnwire"}
            for name in await self._handler.models()
        ]
        context.outcome = "ok"
        await send_json(send, context, 200, {"object": "list", "data": data})

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._backend.close()
        await self.state.close()
        await send({"type": "lifespan.shutdown.complete"})


def _too_large(limit: int) -> Failure:
    message = f"The request is over the limit of {limit} bytes. Send less history or smaller files."
    return Failure(413, "request_too_large", message)


def _as_denial(send: Send) -> Send:
    """Answer a WebSocket handshake with an HTTP response."""

    async def deny(message: Message) -> None:
        await send({**message, "type": f"websocket.{message['type']}"})

    return deny
