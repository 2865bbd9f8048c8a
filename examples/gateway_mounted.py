"""The gateway inside your own Starlette app, with an agent that runs a tool loop of its own.

    export TURNWIRE_GATEWAY_TOKEN=... OPENAI_API_KEY=...
    uvicorn examples.gateway_mounted:build --factory

Clients use the base URL http://127.0.0.1:8000/ai/v1.
"""

from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.routing import Mount

from turnwire import AsyncClient, Event, tool
from turnwire.gateway import AgentRequest, create_app


@tool
def order_status(order_id: str) -> str:
    """Return where an order is."""
    return f"Order {order_id} was shipped today."


def build() -> Starlette:
    client = AsyncClient(model="gpt-5.6-terra")

    async def support(request: AgentRequest) -> AsyncIterator[Event]:
        # Our tool runs here. A call to one of the client's tools goes to the client.
        tools = [order_status, *request.tools]
        async with client.run_stream(request.conversation, tools=tools) as stream:
            async for event in stream:
                yield event

    return Starlette(routes=[Mount("/ai", create_app(responses=True, agent=support))])
