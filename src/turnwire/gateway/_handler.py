"""The one way from any door to either backend."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import sha256

from turnwire.gateway._backends import Backend, Events
from turnwire.gateway._context import RequestContext, new_id
from turnwire.gateway._failure import Failure
from turnwire.gateway._request import Request

SESSION_HEADER = "x-turnwire-session-key"


class Handler:
    def __init__(self, backend: Backend, allowed_models: Sequence[str]) -> None:
        self._backend = backend
        self._models = dict.fromkeys(allowed_models)

    def handle(
        self, request: Request, scope: str, session: str | None, context: RequestContext
    ) -> Events:
        context.model = request.model
        if self._models and request.model not in self._models:
            message = f"There is no model {request.model!r} here. GET /v1/models lists them."
            raise Failure(404, "model_not_found", message, param="model")
        if not session and not request.user:
            session = new_id("")
            context.add_header(SESSION_HEADER, session)
        source = f"key {session}" if session else f"user {request.user}"
        session_key = sha256(f"{scope} {source}".encode()).hexdigest()[:32]
        return self._backend.answer(request, session_key, context)

    async def models(self) -> list[str]:
        return list(self._models) or await self._backend.models()
