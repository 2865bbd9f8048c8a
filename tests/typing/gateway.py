"""`turnwire.gateway`. This file is type-checked, and never run."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import assert_type

from turnwire import Client, Conversation, Reply, ToolResult, ToolSpec, UserMessage
from turnwire.gateway import AgentError, AgentRequest, Settings, create_app, takes


@takes(images=True)
async def echo(request: AgentRequest) -> AsyncIterator[str]:
    assert_type(request.message, UserMessage | ToolResult)
    assert_type((request.conversation, request.session_key), tuple[Conversation, str])
    assert_type(request.tools, tuple[ToolSpec, ...])
    yield request.text


def relay(request: AgentRequest) -> Reply:
    if not request.text:
        raise AgentError(422, "empty", "Say something.")
    return Client().send(request.conversation, **request.options)


def build() -> None:
    assert_type(echo(AgentRequest(model="echo", message=UserMessage("Hi"))), AsyncIterator[str])
    settings: Settings = {"responses": True, "tokens": {"web": "secret"}, "agent": relay}
    create_app(**settings)
    create_app(config=Path("gateway.toml"), agent=echo, max_items=10)
    create_app(
        upstreams={"a": {"url": ["http://a/v1", "http://b/v1"]}},
        models={"coder": [{"upstream": "a", "model": "qwen"}]},
        tokens={"ci": {"secrets": ["new", "old"], "requests_per_minute": 5}, "web": "secret"},
    )
