"""Give a model the tools of an MCP server that runs on this machine. Needs `pip install mcp`.

    OPENAI_API_KEY=... python examples/mcp_tools.py "QUESTION" SERVER_COMMAND [ARGUMENT...]

Every tool runs without asking. For a server that can do harm, pass `approve=` to `run`.
"""

import asyncio
import base64
import re
import sys

import mcp
from mcp import types

from turnwire import (
    AsyncClient,
    ConversionError,
    Part,
    Text,
    Tool,
    ToolError,
    ToolSpec,
    TurnwireError,
    attach,
)


async def tools_of(server: mcp.Client) -> list[ToolSpec]:
    """Return all of a server's tools. They work for as long as `server` is open."""
    tools: list[ToolSpec] = []
    cursor = None
    while True:
        page = await server.list_tools(cursor=cursor)
        tools += [as_tool(server, listed) for listed in page.tools]
        if (cursor := page.next_cursor) is None:
            return tools


def as_tool(server: mcp.Client, listed: types.Tool) -> ToolSpec:
    async def call(arguments: dict[str, object]) -> object:
        try:
            result = await server.call_tool(listed.name, arguments)
        except mcp.ConnectionClosedError:
            raise  # no later call could work, so this ends the run
        except mcp.MCPError as error:
            raise ToolError(str(error)) from error
        parts = [as_part(block) for block in result.content]
        if result.is_error:
            said = "\n".join(part.text for part in parts if isinstance(part, Text))
            raise ToolError(said or "The tool failed.")
        return parts or result.structured_content

    # MCP allows dots and longer names, which model servers refuse.
    name = re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:64]
    return Tool.from_schema(name, listed.input_schema, call, description=listed.description)


def as_part(block: types.ContentBlock) -> Part:
    match block:
        case types.TextContent(text=text):
            return Text(text)
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return Text(text)
        case types.ResourceLink(uri=uri):
            return Text(f"[A link to {uri}]")
        case types.ImageContent(data=data):
            return from_base64(data)
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data)):
            return from_base64(data)
        case _:
            return Text(f"[Left out: {block.type} content]")


def from_base64(data: str) -> Part:
    try:
        return attach(base64.b64decode(data))
    except ConversionError:
        return Text("[Left out: a file of a kind that models do not take]")


async def main(question: str, command: str, *arguments: str) -> int:
    launch = mcp.StdioServerParameters(command=command, args=list(arguments))
    async with mcp.Client(launch) as server, AsyncClient(model="gpt-5.6-terra") as client:
        try:
            result = await client.run(question, tools=await tools_of(server))
        except (TurnwireError, mcp.MCPError) as error:
            print(error, file=sys.stderr)
            return 1
    print(result.text)
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) > 2 else __doc__)
