"""The clients that are measured. Each is imported only in its own process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from benchmarks.script import Endpoint, Script


class Heard(NamedTuple):
    """What a stream gave: its deltas one by one, and the text of its final reply."""

    deltas: list[str]
    final: str


@dataclass(frozen=True)
class Setting:
    """Where a contestant connects. `variant` picks among one module's ways to do that."""

    url: str
    endpoint: Endpoint
    script: Script
    variant: str


class Blocking(Protocol):
    def stream(self, prompt: str) -> Heard: ...

    def send(self) -> str:
        """Send the script's history, which was built beforehand, and return the reply's text."""

    def close(self) -> None: ...


class Async(Protocol):
    async def stream(self, prompt: str) -> Heard: ...

    async def send(self) -> str: ...

    async def close(self) -> None: ...


class Entry(Protocol):
    """What each module of this package has."""

    BlockingContestant: Callable[[Setting], Blocking]
    AsyncContestant: Callable[[Setting], Async]


@dataclass(frozen=True)
class Contestant:
    name: str
    module: str
    variant: str = ""
    is_async_only: bool = False


TURNWIRE = Contestant("turnwire", "with_turnwire")
TURNWIRE_FRESH = Contestant("turnwire, history not sent before", "with_turnwire", "fresh")
TURNWIRE_HTTPX = Contestant("turnwire on httpx", "with_turnwire", "httpx")
TURNWIRE_HTTPX_AIOHTTP = Contestant("turnwire on httpx-aiohttp", "with_turnwire", "aiohttp", True)
OPENAI = Contestant("openai", "with_openai")
OPENAI_AIOHTTP = Contestant("openai on aiohttp", "with_openai", "aiohttp", True)
OPENAI_RAW = Contestant("openai, raw events", "with_openai", "raw")
PYDANTIC_AI = Contestant("pydantic-ai", "with_pydantic_ai")
LITELLM = Contestant("LiteLLM", "with_litellm")
FLOOR = Contestant("socket + json", "with_socket")
