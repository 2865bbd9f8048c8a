"""The asyncio client."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar, Unpack, overload

from turnwire._capabilities.declarations import Capabilities
from turnwire._capabilities.servers import ServerProfile
from turnwire._client.base import BaseClient
from turnwire._client.call.call import Call
from turnwire._client.config import ClientConfig, OnNotice
from turnwire._client.plan import Input
from turnwire._client.run.loop import DEFAULT_MAX_TURNS, ToolLoop
from turnwire._client.run.typed_output import Parse
from turnwire._client.streams import AsyncRunStream, AsyncStream
from turnwire._transport.interface import AsyncTransport
from turnwire._vocabulary.conversation import Conversation
from turnwire._vocabulary.limits import Limits
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.parts import ToolCall
from turnwire._vocabulary.reply import Reply
from turnwire._vocabulary.result import Result

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

Approve: TypeAlias = Callable[[ToolCall], bool | Awaitable[bool | None] | None]


class AsyncClient(BaseClient):
    """`Client` for asyncio, with the same arguments. Tasks may share it.

    `api_key` and `approve` may be async functions. A reply's tool calls run concurrently, and
    sync tools in threads. Cancelling a task does what a `CancelToken` does.
    """

    def __init__(
        self,
        *,
        base_url: str | None = None,
        api_key: str | Callable[[], str | Awaitable[str]] | None = None,
        max_retries: int = 2,
        http_client: httpx.AsyncClient | None = None,
        headers: Mapping[str, str] | None = None,
        server: str | ServerProfile | None = None,
        capabilities: Capabilities | None = None,
        on_notice: OnNotice = "log",
        limits: Limits | None = None,
        **defaults: Unpack[Options],
    ) -> None:
        self._config = ClientConfig(
            base_url=base_url,
            api_key=api_key,
            max_retries=max_retries,
            headers=headers,
            server=server,
            capabilities=capabilities,
            on_notice=on_notice,
            limits=limits,
            defaults=defaults,
        )
        self._transport = _transport(http_client)

        # Importing asyncio takes a while, and programs that use only `Client` never need it.
        from turnwire._client import async_driver

        self._driver = async_driver

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close every connection, those of running calls too."""
        await self._transport.close()

    async def send(self, input: Input, **options: Unpack[Options]) -> Reply:
        """Make one model call. `input` is not changed, and no tool is run."""
        return await self._stream(self._call(input, options, streams_to_caller=False)).wait()

    def stream(self, input: Input, **options: Unpack[Options]) -> AsyncStream:
        """Make one model call, as events. Leaving its block closes the connection."""
        return self._stream(self._call(input, options, streams_to_caller=True))

    async def parse(self, input: Input, output: type[T], **options: Unpack[Options]) -> Result[T]:
        """Make one model call for a typed value. See `Client.parse`."""
        parse = Parse(self._config, input, output, options)
        return parse.result(await self._stream(parse.call).wait())

    @overload
    async def run(
        self,
        conversation: Conversation | str,
        *,
        output: None = None,
        max_turns: int = ...,
        approve: Approve | None = None,
        **options: Unpack[Options],
    ) -> Result[str]: ...
    @overload
    async def run(
        self,
        conversation: Conversation | str,
        *,
        output: type[T],
        max_turns: int = ...,
        approve: Approve | None = None,
        **options: Unpack[Options],
    ) -> Result[T]: ...
    async def run(
        self,
        conversation: Conversation | str,
        *,
        output: type[object] | None = None,
        max_turns: int = DEFAULT_MAX_TURNS,
        approve: Approve | None = None,
        **options: Unpack[Options],
    ) -> Result[object]:
        """Call the model and run its tools until it answers. See `Client.run`."""
        loop = ToolLoop(self._config, conversation, options, output, max_turns, approve)
        return await self._run_stream(loop, streams_to_caller=False).wait()

    @overload
    def run_stream(
        self,
        conversation: Conversation | str,
        *,
        output: None = None,
        max_turns: int = ...,
        approve: Approve | None = None,
        **options: Unpack[Options],
    ) -> AsyncRunStream[str]: ...
    @overload
    def run_stream(
        self,
        conversation: Conversation | str,
        *,
        output: type[T],
        max_turns: int = ...,
        approve: Approve | None = None,
        **options: Unpack[Options],
    ) -> AsyncRunStream[T]: ...
    def run_stream(
        self,
        conversation: Conversation | str,
        *,
        output: type[object] | None = None,
        max_turns: int = DEFAULT_MAX_TURNS,
        approve: Approve | None = None,
        **options: Unpack[Options],
    ) -> AsyncRunStream[object]:
        """Do what `run` does, as events."""
        loop = ToolLoop(self._config, conversation, options, output, max_turns, approve)
        return self._run_stream(loop, streams_to_caller=True)

    def _stream(self, call: Call) -> AsyncStream:
        return AsyncStream(self._driver.drive_call(call, self._config, self._transport), call)

    def _run_stream(self, loop: ToolLoop[T], *, streams_to_caller: bool) -> AsyncRunStream[T]:
        events = self._driver.drive_loop(
            loop, self._config, self._transport, streams_to_caller=streams_to_caller
        )
        return AsyncRunStream(events, loop)


def _transport(http_client: httpx.AsyncClient | None) -> AsyncTransport:
    if http_client is not None:
        from turnwire._transport.http.over_httpx import AsyncHttpxTransport

        return AsyncHttpxTransport(http_client)

    from turnwire._transport.http.over_aiohttp import AiohttpTransport

    return AiohttpTransport()
