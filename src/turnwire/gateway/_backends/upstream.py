"""Answering through the SDK's client, so that routing, repair and retries are the SDK's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache

from msgspec import Struct, structs

from turnwire._client.address import parse_address
from turnwire._client.async_client import AsyncClient
from turnwire._client.call.remedies import is_missing_route
from turnwire._client.memory import Lessons
from turnwire._vocabulary.codec.wire import decode
from turnwire._vocabulary.compaction import Compaction
from turnwire._vocabulary.conversation import Conversation
from turnwire._vocabulary.errors import (
    APIError,
    ConfigError,
    OutputError,
    ProtocolError,
    TurnwireError,
)
from turnwire._vocabulary.events import ReplyEnd
from turnwire._vocabulary.messages import AssistantMessage
from turnwire._vocabulary.notices import Notice
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.parts import Endpoint
from turnwire.gateway._agent import Taken
from turnwire.gateway._backends import Events
from turnwire.gateway._backends.endpoint_memory import ChatOnlyModels
from turnwire.gateway._backends.summary import Summary, no_summary
from turnwire.gateway._backends.upstream_errors import (
    NO_SUCH_ROUTE,
    as_failure,
    unavailable,
)
from turnwire.gateway._backends.upstream_options import call_options
from turnwire.gateway._context import RequestContext
from turnwire.gateway._request import Request
from turnwire.gateway._settings import Settings

# One client serves all requests, and each request has a task, and so a context, of its own.
_NOTICES: ContextVar[list[Notice]] = ContextVar("notices")


class _Model(Struct):
    id: str | None = None


class _ModelList(Struct):
    data: list[_Model] | None = None


class UpstreamBackend:
    takes = Taken(images=True, files=True, compaction=True)

    def __init__(self, settings: Settings) -> None:
        parse_address(settings["upstream"], "The upstream")
        self._client = AsyncClient(
            base_url=settings["upstream"],
            api_key=settings["upstream_key"],
            max_retries=settings["upstream_retries"],
            server=settings.get("upstream_server"),
            capabilities=settings.get("upstream_capabilities"),
            on_notice=lambda notice: _NOTICES.get().append(notice),
            endpoint=settings["upstream_endpoint"],
            timeout=settings["upstream_timeout"],
            stream_reasoning=True,
        )
        setup = self._client._target.config
        # A vendor's own compaction could not be read by another model, so always ask for text.
        setup.lessons = Lessons(structs.replace(setup.server, compact=False))
        self._address = setup.address
        try:
            self._headers = setup.headers(setup.key, {}, stream=False)
        except ConfigError:
            message = f"{setup.address.host} needs an API key. Set TURNWIRE_UPSTREAM_KEY."
            raise ConfigError(message) from None
        self._is_auto = settings["upstream_endpoint"] == "auto"
        self._chat_only = ChatOnlyModels()
        self._endpoint_of = lru_cache(256)(self._find_endpoint)

    async def answer(self, request: Request, context: RequestContext) -> Events:
        for route in self._routes(request, context):
            with route as options:
                if request.stream:
                    async with self._client.stream(request.messages, **options) as stream:
                        async for event in stream:
                            yield event
                else:
                    yield ReplyEnd(await self._client.send(request.messages, **options))
                return

    async def summarise(self, request: Request, context: RequestContext) -> Summary:
        # `compact` keeps what the model has yet to answer, and the door has made that cut itself.
        conversation = Conversation([*request.messages, AssistantMessage()])
        for route in self._routes(request, context):
            with route as options:
                try:
                    usage = await self._client.compact(conversation, **options)
                except OutputError:
                    raise no_summary() from None
                break
        compaction = conversation.messages[-1]
        assert isinstance(compaction, Compaction), "there was something to summarise"
        return Summary(compaction.summary, usage)

    async def models(self) -> list[str]:
        import httpx

        address = self._address
        url = address.request_url("/models")
        try:
            async with httpx.AsyncClient(timeout=10) as http:
                response = await http.get(url, headers=self._headers)
            if response.status_code in (404, 405, 501):
                return []
            if not response.is_success:
                raise unavailable(f"HTTP {response.status_code} from {address.host}")
            return [
                model.id for model in decode(response.content, _ModelList).data or () if model.id
            ]
        except (httpx.HTTPError, ProtocolError) as error:
            raise unavailable(f"{type(error).__name__} from {address.host}") from None

    async def close(self) -> None:
        await self._client.aclose()

    def _routes(
        self, request: Request, context: RequestContext
    ) -> Iterator[AbstractContextManager[Options]]:
        """Yield a block for each endpoint to try. One that another may cure swallows its error."""
        _NOTICES.set(context.notices)
        model, noticed = request.model, len(context.notices)
        missing: list[APIError] = []

        @contextmanager
        def attempt(endpoint: Endpoint) -> Iterator[Options]:
            # On "auto", only OpenAI's own models go to Responses.
            is_by_name = self._is_auto and endpoint == "responses"
            options = call_options(request, endpoint, context, has_allowed_tools=is_by_name)
            if endpoint != self._endpoint_of(model):
                options["endpoint"] = endpoint
            try:
                yield options
            except TurnwireError as error:
                if isinstance(error, APIError) and error.status in NO_SUCH_ROUTE and is_by_name:
                    missing.append(error)
                    del context.notices[noticed:]
                    return
                if missing and isinstance(error, APIError) and is_missing_route(error):
                    error = missing[0]
                raise as_failure(error, self._address, request.messages_param) from None
            if missing:
                self._chat_only.add(model)

        yield attempt("chat" if model in self._chat_only else self._endpoint_of(model))
        yield attempt("chat")

    def _find_endpoint(self, model: str) -> Endpoint:
        return self._client.explain(model=model).endpoint
