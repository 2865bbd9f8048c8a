"""turnwire, with its defaults, or over an httpx client."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from benchmarks.contestants import Heard, Setting
from benchmarks.history import TOOL, rounds
from benchmarks.script import KEY, MODEL
from turnwire import (
    ArgumentsDelta,
    AssistantMessage,
    AsyncClient,
    Client,
    Conversation,
    Message,
    Origin,
    Reasoning,
    Reply,
    TextDelta,
    ToolCall,
    ToolResult,
)

if TYPE_CHECKING:
    import httpx


class BlockingContestant:
    def __init__(self, setting: Setting) -> None:
        self._http: httpx.Client | None = None
        if setting.variant == "httpx":
            self._http = import_module("httpx").Client()
        self._client = Client(
            base_url=setting.url,
            api_key=KEY,
            model=MODEL,
            endpoint=setting.endpoint,
            max_retries=0,
            http_client=self._http,
        )
        self._history = _history(setting)
        self._delta = _delta_type(setting)

    def stream(self, prompt: str) -> Heard:
        with self._client.stream(prompt) as stream:
            deltas = [event.text for event in stream if isinstance(event, self._delta)]
            return Heard(deltas, _said(stream.reply))

    def send(self) -> str:
        return _said(self._client.send(self._history))

    def close(self) -> None:
        self._client.close()
        if self._http:
            self._http.close()


class AsyncContestant:
    def __init__(self, setting: Setting) -> None:
        self._http = _async_http(setting.variant)
        self._client = AsyncClient(
            base_url=setting.url,
            api_key=KEY,
            model=MODEL,
            endpoint=setting.endpoint,
            max_retries=0,
            http_client=self._http,
        )
        self._history = _history(setting)
        self._delta = _delta_type(setting)

    async def stream(self, prompt: str) -> Heard:
        async with self._client.stream(prompt) as stream:
            deltas = [event.text async for event in stream if isinstance(event, self._delta)]
            return Heard(deltas, _said(stream.reply))

    async def send(self) -> str:
        return _said(await self._client.send(self._history))

    async def close(self) -> None:
        await self._client.aclose()
        if self._http:
            await self._http.aclose()


def _async_http(variant: str) -> httpx.AsyncClient | None:
    if variant not in ("httpx", "aiohttp"):
        return None

    import httpx

    # httpx's pool is at its cheapest with no limit and few idle connections.
    limits = httpx.Limits(max_connections=10_000, max_keepalive_connections=20)
    make: type[httpx.AsyncClient] = httpx.AsyncClient
    if variant == "aiohttp":
        make = import_module("httpx_aiohttp").HttpxAiohttpClient
    return make(limits=limits)


def _delta_type(setting: Setting) -> type[TextDelta | ArgumentsDelta]:
    return TextDelta if setting.script.kind == "text" else ArgumentsDelta


def _said(reply: Reply) -> str:
    return reply.text or reply.tool_calls[0].arguments


def _history(setting: Setting) -> Conversation | list[Message]:
    conversation = Conversation()
    origin = Origin(setting.endpoint, setting.url.split("/")[2])
    for each in rounds(setting.endpoint, setting.script.items):
        thoughts = [Reasoning(item=each.reasoning, origin=origin)]
        call = ToolCall(each.call_id, TOOL, each.arguments)
        conversation.add(each.question)
        conversation.add(
            AssistantMessage(*(thoughts if setting.endpoint == "responses" else ()), call)
        )
        conversation.add(ToolResult(each.call_id, each.result))
        conversation.add(AssistantMessage(each.answer))
    conversation.add(setting.script.prompt)
    # A conversation keeps the work of its last request. A plain list has nowhere to.
    return conversation.messages if setting.variant == "fresh" else conversation
