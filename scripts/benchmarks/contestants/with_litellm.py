"""LiteLLM's SDK, with no callbacks."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from benchmarks.contestants import Heard, Setting
from benchmarks.history import wire_history
from benchmarks.script import KEY, MODEL

litellm = import_module("litellm")


class _Calls:
    def __init__(self, setting: Setting, *, chat: Any, responses: Any) -> None:
        self._url = setting.url
        self._is_chat = setting.endpoint == "chat"
        self._function = chat if self._is_chat else responses
        self._history = wire_history(setting.endpoint, setting.script)

    def _call(self, history: list[Any], **options: object) -> Any:
        options["messages" if self._is_chat else "input"] = history
        return self._function(model=f"openai/{MODEL}", api_base=self._url, api_key=KEY, **options)

    def _open(self, prompt: str) -> Any:
        usage = {"stream_options": {"include_usage": True}} if self._is_chat else {}
        return self._call([{"role": "user", "content": prompt}], stream=True, **usage)

    def _heard(self, events: list[Any]) -> Heard:
        if self._is_chat:
            deltas = [event.choices[0].delta.content or "" for event in events if event.choices]
            return Heard(deltas, self._text(litellm.stream_chunk_builder(events)))
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        return Heard(deltas, self._text(events[-1].response))

    def _text(self, reply: Any) -> str:
        return str(reply.choices[0].message.content if self._is_chat else reply.output_text)


class BlockingContestant(_Calls):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting, chat=litellm.completion, responses=litellm.responses)

    def stream(self, prompt: str) -> Heard:
        return self._heard(list(self._open(prompt)))

    def send(self) -> str:
        return self._text(self._call(self._history))

    def close(self) -> None:
        """LiteLLM keeps its connections for the whole process."""


class AsyncContestant(_Calls):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting, chat=litellm.acompletion, responses=litellm.aresponses)

    async def stream(self, prompt: str) -> Heard:
        return self._heard([event async for event in await self._open(prompt)])

    async def send(self) -> str:
        return self._text(await self._call(self._history))

    async def close(self) -> None:
        """LiteLLM keeps its connections for the whole process."""
