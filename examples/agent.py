"""A whole agent. Kill it at any moment, and the same command carries on from job.json.

OPENAI_API_KEY=... python examples/agent.py "TASK" MCP_SERVER_COMMAND [ARGUMENT...]
"""

import asyncio
import sys
from dataclasses import dataclass
from pathlib import Path

import mcp

from turnwire import AsyncClient, Conversation, ToolCall
from turnwire.mcp import list_tools

JOB = Path("job.json")


@dataclass
class Report:
    summary: str
    is_done: bool


async def ask(call: ToolCall) -> bool:
    answer = await asyncio.to_thread(input, f"Run {call.name} with {call.args!r}? [y/N] ")
    return answer.strip().lower() == "y"


async def main(task: str, command: str, *arguments: str) -> None:
    conversation = (
        Conversation.load(JOB) if await asyncio.to_thread(JOB.exists) else Conversation([task])
    )
    launch = mcp.StdioServerParameters(command=command, args=list(arguments))
    spare = AsyncClient(model="gpt-6-sol")
    async with (
        mcp.Client(launch) as server,
        AsyncClient(model="gpt-5.6-terra", fallback=spare) as client,
    ):
        result = await client.run(
            conversation,
            tools=await list_tools(server, timeout=300),
            approve=ask,
            checkpoint=lambda snapshot: snapshot.save(JOB),
            compact_at=150_000,
            max_turns=1000,
            output=Report,
            output_retries=2,
        )
    await spare.aclose()
    print(result.value)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])) if len(sys.argv) > 2 else __doc__)
