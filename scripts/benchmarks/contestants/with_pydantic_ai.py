"""pydantic-ai's thinnest layer: direct model requests, with no agent around them."""

from __future__ import annotations

import asyncio
from importlib import import_module
from typing import Any

from benchmarks.contestants import Heard, Setting
from benchmarks.history import TOOL, rounds
from benchmarks.script import KEY, MODEL

direct = import_module("pydantic_ai.direct")
messages = import_module("pydantic_ai.messages")
models = import_module("pydantic_ai.models.openai")
providers = import_module("pydantic_ai.providers.openai")


class _Calls:
    def __init__(self, setting: Setting) -> None:
        self._provider = providers.OpenAIProvider(base_url=setting.url, api_key=KEY)
        is_chat = setting.endpoint == "chat"
        make = models.OpenAIChatModel if is_chat else models.OpenAIResponsesModel
        self._model = make(MODEL, provider=self._provider)
        self._history = _history(setting)
        self._settings = {"openai_send_reasoning_ids": True}


class BlockingContestant(_Calls):
    def stream(self, prompt: str) -> Heard:
        with direct.model_request_stream_sync(self._model, [_ask(prompt)]) as stream:
            deltas = [delta for event in stream if (delta := _delta(event))]
            return Heard(deltas, stream.response.text)

    def send(self) -> str:
        reply = direct.model_request_sync(self._model, self._history, model_settings=self._settings)
        return str(reply.text)

    def close(self) -> None:
        asyncio.get_event_loop().run_until_complete(self._provider.client.close())


class AsyncContestant(_Calls):
    async def stream(self, prompt: str) -> Heard:
        async with direct.model_request_stream(self._model, [_ask(prompt)]) as stream:
            deltas = [delta async for event in stream if (delta := _delta(event))]
            return Heard(deltas, stream.get().text)

    async def send(self) -> str:
        reply = await direct.model_request(
            self._model, self._history, model_settings=self._settings
        )
        return str(reply.text)

    async def close(self) -> None:
        await self._provider.client.close()


def _delta(event: Any) -> Any:
    if event.event_kind == "part_delta":
        return event.delta.content_delta
    return event.event_kind == "part_start" and event.part.content


def _ask(prompt: str) -> Any:
    return messages.ModelRequest([messages.UserPromptPart(prompt)])


def _history(setting: Setting) -> list[Any]:
    history = []
    for each in rounds(setting.endpoint, setting.script.items):
        parts = [messages.ToolCallPart(TOOL, each.arguments, each.call_id)]
        if setting.endpoint == "responses":
            id, secret = each.reasoning["id"], each.reasoning["encrypted_content"]
            thought = messages.ThinkingPart("", id=id, signature=secret, provider_name="openai")
            parts.insert(0, thought)
        history += [
            _ask(each.question),
            messages.ModelResponse(parts, provider_name="openai"),
            messages.ModelRequest([messages.ToolReturnPart(TOOL, each.result, each.call_id)]),
            messages.ModelResponse([messages.TextPart(each.answer)], provider_name="openai"),
        ]
    return [*history, _ask(setting.script.prompt)]
