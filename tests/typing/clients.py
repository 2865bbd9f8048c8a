"""Both clients, as an application calls them. This file is type-checked, and never run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict, assert_type

import httpx
from pydantic import BaseModel

from turnwire import (
    AsyncClient,
    AsyncRunStream,
    AsyncStream,
    CancelToken,
    Client,
    Conversation,
    Event,
    Explanation,
    Limits,
    ModelDeclaration,
    Notice,
    OpaqueItem,
    Options,
    OutputSchema,
    Reply,
    Result,
    RunStream,
    ServerProfile,
    StopReason,
    Stream,
    ToolCall,
    Usage,
    UserMessage,
    __version__,
)


class Invoice(BaseModel):
    total: int


@dataclass
class Point:
    x: float


class Row(TypedDict):
    name: str


def look_up(model: str) -> ModelDeclaration | None:
    return {"reasoning": True} if model.startswith("ours") else None


def approve_reads(call: ToolCall) -> bool | None:
    return call.name == "ls" or None


def configure(notices: list[Notice], token: CancelToken) -> None:
    declaration: ModelDeclaration = {"base": "gpt-5", "efforts": ["low"], "sampling": "never"}
    client = Client(
        base_url="http://localhost:8000/v1",
        api_key=lambda: "token",
        max_retries=1,
        http_client=httpx.Client(),
        headers={"user-agent": f"ours, turnwire/{__version__}"},
        server=ServerProfile(name="ours", output_limit="max_tokens"),
        capabilities={"ours-*": declaration},
        on_notice=notices.append,
        limits=Limits(event_bytes=1000),
        model="ours-1",
    )
    client.close()
    with Client(server="vllm", capabilities=Path("ours.toml"), on_notice="raise") as client:
        assert_type(client, Client)
    assert_type(Client(capabilities=look_up), Client)
    token.cancel()
    assert_type(token.cancelled, bool)


def every_option(client: Client) -> None:
    options: Options = {"effort": "low", "timeout": None}
    assert_type(client.send("Hi", **options), Reply)
    client.send(
        "Hi",
        model="gpt-5",
        endpoint="responses",
        system="Be brief.",
        tools=[{"type": "web_search"}, {"type": "file_search", "vector_store_ids": ["vs_1"]}],
        tool_choice="required",
        parallel_tool_calls=False,
        effort="high",
        summary="auto",
        stream_reasoning=True,
        temperature=0,
        top_p=0.9,
        presence_penalty=0.1,
        frequency_penalty=0.1,
        max_output_tokens=100,
        output_schema=OutputSchema({"type": "object"}, strict=True),
        verbosity="low",
        service_tier="flex",
        prompt_cache_key="ours",
        timeout=30,
        cancel=CancelToken(),
        wire_events=True,
        responses_params={"max_tool_calls": 3, "metadata": {"team": "a"}},
        chat_params={"seed": 1},
        extra_body={"top_k": 40},
        extra_headers={"x-trace": "1"},
    )


def blocking(client: Client, conversation: Conversation) -> None:
    reply = client.send(UserMessage("Hi"))
    assert_type(client.send(["Hi", reply, UserMessage("And?")]), Reply)
    with client.stream(conversation) as stream:
        assert_type(stream, Stream)
        for event in stream:
            assert_type(event, Event)
    assert_type(stream.reply, Reply)
    stream.close()

    assert_type(client.parse("Hi", Invoice).value.total, int)
    assert_type(client.parse("Hi", list[Point]), Result[list[Point]])
    assert_type(client.parse("Hi", Row).value["name"], str)

    result = client.run(conversation, max_turns=3, approve=approve_reads)
    assert_type(result, Result[str])
    assert_type(result.pending, list[ToolCall | OpaqueItem])
    assert_type((result.text, result.stop_reason, result.usage), tuple[str, StopReason, Usage])
    assert_type(client.run("Hi", output=list[Row]).value, list[Row])
    assert_type(client.run_stream("Hi"), RunStream[str])
    with client.run_stream(conversation, output=list[Invoice]) as run:
        assert_type(next(run), Event)
    assert_type(run.result, Result[list[Invoice]])

    explanation = client.explain(conversation, stream=True, effort="low")
    assert_type(explanation, Explanation)
    assert_type(explanation.endpoint, Literal["responses", "chat"])
    assert_type(explanation.body, Mapping[str, object])
    assert_type(explanation.notices, tuple[Notice, ...])


async def asynchronous(conversation: Conversation) -> None:
    async def token() -> str:
        return "token"

    async def approve(call: ToolCall) -> bool:
        return call.name == "ls"

    async with AsyncClient(api_key=token, http_client=httpx.AsyncClient()) as client:
        assert_type(await client.send("Hi", effort="low"), Reply)
        async with client.stream(conversation) as stream:
            assert_type(stream, AsyncStream)
            async for event in stream:
                assert_type(event, Event)
        assert_type((stream.reply, await stream.wait()), tuple[Reply, Reply])
        assert_type(await client.parse("Hi", Point), Result[Point])
        assert_type(await client.run(conversation, approve=approve), Result[str])
        assert_type(await client.run("Hi", output=Invoice), Result[Invoice])
        assert_type(client.run_stream("Hi"), AsyncRunStream[str])
        async with client.run_stream(conversation, output=list[Point]) as run:
            assert_type(await run.wait(), Result[list[Point]])
        assert_type(run.result.value, list[Point])
        assert_type(client.explain(), Explanation)
    await client.aclose()
