"""The fake server's public face."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from turnwire._capabilities.models import ModelTable
from turnwire.testing._chat import ChatEndpoint
from turnwire.testing._dialects import OPEN_REASONING, RULES, Dialect
from turnwire.testing._loopback import Loopback
from turnwire.testing._output import Endpoint
from turnwire.testing._responses import ResponsesEndpoint
from turnwire.testing._responses.compact import CompactEndpoint
from turnwire.testing._script import RecordedRequest, Script
from turnwire.testing._steps import Step

if TYPE_CHECKING:
    from turnwire.testing._in_process import InProcessTransport


class FakeServer:
    """A scripted server for Responses and Chat Completions that is as strict as OpenAI.

    Each request that it accepts takes the next step. Use it in a `with` block, or call `close`.

    Args:
        steps: The answers, in order.
        respond: Gives the step for a request once the steps have run out. It may be called from
            several threads at once. An exception from it is raised again by `close`.
        api_key: The key to demand. By default any key, or none, will do.
        chat_only: Answer 404 on `/responses`.
        dialect: Also refuse what that server does. With `"deepseek"` and `"kimi"`, Chat sends
            `reasoning_content`, and demands it back on turns with calls.
        strict: Whether to refuse the requests that OpenAI would.
        pace: Seconds between the events of a stream.
        context_window: Refuse a longer request as an overflow, and report each one's size as its
            input tokens. Four characters of its JSON count as a token.
        websocket: Whether to accept an upgrade on `/responses`. That needs the extra `websocket`.
    """

    def __init__(
        self,
        *steps: Step,
        respond: Callable[[RecordedRequest], Step] | None = None,
        api_key: str | None = None,
        chat_only: bool = False,
        dialect: Dialect = "openai",
        strict: bool = True,
        pace: float = 0,
        context_window: int | None = None,
        websocket: bool = True,
    ) -> None:
        if dialect not in RULES:
            raise ValueError(f"`dialect` is one of {', '.join(map(repr, RULES))}, not {dialect!r}.")
        if pace < 0:
            raise ValueError("`pace` must be 0 seconds or more.")
        models = ModelTable()
        endpoints: dict[str, Endpoint] = {
            "chat": ChatEndpoint(models, open_reasoning=dialect in OPEN_REASONING)
        }
        if not chat_only and dialect != "gemini":
            endpoints["responses"] = responses = ResponsesEndpoint(models)
            endpoints["compact"] = CompactEndpoint(responses)
        self._script = Script(
            endpoints,
            RULES[dialect],
            respond=respond,
            api_key=api_key,
            strict=strict,
            pace=pace,
            window=context_window,
            websocket=websocket,
        )
        self._script.add(steps)
        self._loopback: Loopback | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        """The base URL, on a free loopback port. The socket opens when this is first read."""
        with self._lock:
            if self._loopback is None:
                if self._script.closed:
                    raise RuntimeError("This FakeServer is closed. Make a new one.")
                self._loopback = Loopback(self._script)
            return self._loopback.url

    def transport(self) -> InProcessTransport:
        """Return a transport for `httpx.Client` or `httpx.AsyncClient` that needs no socket.

        It answers for any base URL.
        """
        from turnwire.testing._in_process import InProcessTransport

        return InProcessTransport(self._script)

    def add(self, *steps: Step) -> None:
        """Add steps to the end of the script."""
        self._script.add(steps)

    @property
    def requests(self) -> Sequence[RecordedRequest]:
        """The requests so far, refused ones too."""
        return list(self._script.requests)

    @property
    def connections(self) -> int:
        """How many connections the socket has accepted."""
        return self._loopback.accepted if self._loopback else 0

    @property
    def hangups(self) -> int:
        """How many times a client was seen to leave before its answer had been sent."""
        return self._script.hangups

    def wait_for_requests(self, count: int = 1, *, timeout: float = 10) -> None:
        """Block until there have been `count` requests in all, or raise `TimeoutError`."""
        self._wait("requests", lambda: len(self._script.requests), count, timeout)

    def wait_for_hangups(self, count: int = 1, *, timeout: float = 10) -> None:
        """Block until there have been `count` hang-ups in all, or raise `TimeoutError`."""
        self._wait("hang-ups", lambda: self._script.hangups, count, timeout)

    def close(self) -> None:
        """End all stalls, connections and threads. What was recorded stays readable."""
        with self._lock:
            if self._script.closed:
                return
            self._script.closed = True
        if self._loopback:
            self._loopback.stop()
        if self._script.crash:
            raise self._script.crash

    def _wait(self, what: str, seen: Callable[[], int], count: int, timeout: float) -> None:
        with self._script.changed:
            if not self._script.changed.wait_for(lambda: seen() >= count, timeout):
                raise TimeoutError(f"FakeServer saw {seen()} of {count} {what} in {timeout} s.")
