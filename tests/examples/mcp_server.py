"""An MCP server on standard input and output, with a tool for each kind of result."""

import base64
import os

from mcp import MCPError, types
from mcp.server.mcpserver import Audio, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)

server = MCPServer("test", log_level="CRITICAL")


@server.tool(name="maths.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def primes() -> list[int]:
    return [2, 3]


@server.tool()
def chart():
    return ["A chart.", Image(data=PNG, format="png")]


@server.tool()
def jingle():
    return Audio(data=b"RIFF", format="wav")


@server.tool()
def structured() -> types.CallToolResult:
    return types.CallToolResult(content=[], structured_content={"open": True})


@server.tool()
def locked() -> str:
    raise ToolError("The door is locked.")


@server.tool()
def refused() -> str:
    raise MCPError(types.INVALID_PARAMS, "Not on Sundays.")


@server.tool()
def crash() -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run()
