"""Give a model the tools of an MCP server that runs on this machine. Needs the extra `mcp`.

    OPENAI_API_KEY=... python examples/mcp_tools.py "QUESTION" SERVER_COMMAND [ARGUMENT...]

Every tool runs without asking. For a server that can do harm, pass `approve=` to `run`.
"""

import asyncio
import sys

import mcp

from turnwire import AsyncClient, TurnwireError
from turnwire.mcp import list_tools


async def main(question: str, command: str, *arguments: str) -> int:
    launch = mcp.StdioServerParameters(command=command, args=list(arguments))
    async with mcp.Client(launch) as server, AsyncClient(model="gpt-5.6-terra") as client:
        try:
            result = await client.run(question, tools=await list_tools(server))
        except (TurnwireError, mcp.MCPError) as error:
            print(error, file=sys.stderr)
            return 1
    print(result.text)
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) > 2 else __doc__)
