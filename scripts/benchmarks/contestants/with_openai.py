"""The official SDK: its `.stream()` helpers, or the raw events of `create(stream=True)`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from benchmarks.contestants import Heard, Setting
from benchmarks.history import wire_history
from benchmarks.script import KEY, MODEL

openai = import_module("openai")  # by name, so that type checking needs no peer installed

_DELTA_TYPES = ("response.output_text.delta", "content.delta")


class _Calls:
    """The two clients are called in the same way."""

    def __init__(self, setting: Setting, client: Any) -> None:
        self._client = client
        self._is_raw = setting.variant == "raw"
        self._is_chat = setting.endpoint == "chat"
        self._api = client.chat.completions if self._is_chat else client.responses
        self._history = wire_history(setting.endpoint, setting.script)

    def _create(self) -> Any:
        return self._api.create(model=MODEL, **self._input(self._history))

    def _open(self, prompt: str) -> Any:
        request = self._input([{"role": "user", "content": prompt}])
        if self._is_chat:
            request["stream_options"] = {"include_usage": True}
        if self._is_raw:
            return self._api.create(model=MODEL, stream=True, **request)
        return self._api.stream(model=MODEL, **request)

    def _input(self, history: list[Any]) -> dict[str, Any]:
        return {"messages" if self._is_chat else "input": history}

    def _raw_delta(self, event: Any) -> Any:
        if self._is_chat:
            return event.choices and event.choices[0].delta.content
        return event.type in _DELTA_TYPES and event.delta

    def _final(self, stream: Any) -> Any:
        return stream.get_final_completion() if self._is_chat else stream.get_final_response()

    def _text(self, reply: Any) -> str:
        return str(reply.choices[0].message.content if self._is_chat else reply.output_text)


class BlockingContestant(_Calls):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting, openai.OpenAI(base_url=setting.url, api_key=KEY, max_retries=0))

    def stream(self, prompt: str) -> Heard:
        with self._open(prompt) as stream:
            if self._is_raw:
                deltas = [delta for event in stream if (delta := self._raw_delta(event))]
                return Heard(deltas, "".join(deltas))
            deltas = [event.delta for event in stream if event.type in _DELTA_TYPES]
            return Heard(deltas, self._text(self._final(stream)))

    def send(self) -> str:
        return self._text(self._create())

    def close(self) -> None:
        self._client.close()


class AsyncContestant(_Calls):
    def __init__(self, setting: Setting) -> None:
        http = openai.DefaultAioHttpClient() if setting.variant == "aiohttp" else None
        client = openai.AsyncOpenAI(
            base_url=setting.url, api_key=KEY, max_retries=0, http_client=http
        )
        super().__init__(setting, client)

    async def stream(self, prompt: str) -> Heard:
        if self._is_raw:
            async with await self._open(prompt) as stream:
                deltas = [delta async for event in stream if (delta := self._raw_delta(event))]
                return Heard(deltas, "".join(deltas))
        async with self._open(prompt) as stream:
            deltas = [event.delta async for event in stream if event.type in _DELTA_TYPES]
            return Heard(deltas, self._text(await self._final(stream)))

    async def send(self) -> str:
        return self._text(await self._create())

    async def close(self) -> None:
        await self._client.close()
