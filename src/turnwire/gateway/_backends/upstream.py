"""Answering through the SDK's client, so that routing, repair and retries are the SDK's."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, cast

from msgspec import Struct

from turnwire._client.address import parse_address
from turnwire._client.async_client import AsyncClient
from turnwire._vocabulary.codec.wire import decode
from turnwire._vocabulary.errors import ConfigError, ProtocolError, TurnwireError
from turnwire._vocabulary.events import ReplyEnd
from turnwire._vocabulary.notices import Notice
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.parts import Endpoint
from turnwire.gateway._backends import Events, leave_out_hosted_tools
from turnwire.gateway._backends.upstream_errors import as_failure, unavailable
from turnwire.gateway._context import RequestContext
from turnwire.gateway._request import Request
from turnwire.gateway._settings import Settings

if TYPE_CHECKING:
    from turnwire._vocabulary.tools import ToolSpec

# One client serves all requests, and each request has a task, and so a context, of its own.
_NOTICES: ContextVar[list[Notice]] = ContextVar("notices")


class _Model(Struct):
    id: str | None = None


class _ModelList(Struct):
    data: list[_Model] | None = None


class UpstreamBackend:
    takes_images = takes_files = True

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
        self._address = setup.address
        try:
            self._headers = setup.headers(setup.key, {}, stream=False)
        except ConfigError:
            message = f"{setup.address.host} needs an API key. Set TURNWIRE_UPSTREAM_KEY."
            raise ConfigError(message) from None
        self._endpoint_of = lru_cache(256)(self._find_endpoint)

    async def answer(self, request: Request, session_key: str, context: RequestContext) -> Events:
        _NOTICES.set(context.notices)
        try:
            options = self._options(request, context)
            if request.stream:
                async with self._client.stream(request.messages, **options) as stream:
                    async for event in stream:
                        yield event
            else:
                yield ReplyEnd(await self._client.send(request.messages, **options))
        except TurnwireError as error:
            raise as_failure(error, self._address, request.messages_param) from None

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

    def _find_endpoint(self, model: str) -> Endpoint:
        return self._client.explain(model=model).endpoint

    def _options(self, request: Request, context: RequestContext) -> Options:
        options: Options = {**request.options, "model": request.model}
        tools, extra = request.tools, dict[str, object]()
        if request.instructions:
            options["system"] = request.instructions
        if request.safety_identifier:
            extra["safety_identifier"] = request.safety_identifier
        if tools.hosted and self._endpoint_of(request.model) == "chat":
            leave_out_hosted_tools(request, context, "Chat Completions has none")
        if request.json_mode and self._endpoint_of(request.model) == "chat":
            extra["response_format"] = {"type": "json_object"}
        elif request.json_mode:
            extra["text"] = {"format": {"type": "json_object"}}
        if tools.own or tools.hosted:
            options["tools"] = cast("Sequence[ToolSpec]", [*tools.own, *tools.hosted])
            options["tool_choice"] = tools.choice
            if tools.hosted_choice:
                extra["tool_choice"] = tools.hosted_choice
        else:  # Clients send it with every request, and its loss is not worth a notice.
            options.pop("parallel_tool_calls", None)
        if extra:
            options["extra_body"] = extra
        return options
