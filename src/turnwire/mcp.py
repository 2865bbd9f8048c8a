"""The tools of an MCP server, through the official `mcp` package. The extra is `mcp`."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Container

from turnwire._endpoints.history.repair import stable_id
from turnwire._vocabulary.attachments import attach
from turnwire._vocabulary.codec.json_text import dump_json
from turnwire._vocabulary.errors import ToolDefinitionError, ToolError
from turnwire._vocabulary.extras import require
from turnwire._vocabulary.messages import text_of
from turnwire._vocabulary.parts import Part, Text
from turnwire._vocabulary.tools import Tool

require("mcp", "turnwire.mcp", "mcp")

import mcp  # noqa: E402
from mcp import types  # noqa: E402

__all__ = ["list_tools"]


async def list_tools(
    session: mcp.Client | mcp.ClientSession,
    *,
    namespace: str | None = None,
    needs_approval: bool | Container[str] = False,
    timeout: float | None = None,
) -> list[Tool[Callable[[dict[str, object]], Awaitable[object]]]]:
    """Return all of a connected server's tools, for an `AsyncClient`. They work while it is open.

    Args:
        namespace: Keeps the tools of several servers apart.
        needs_approval: For all of them, or for those with these names on the server.
        timeout: Seconds after which the model gets a failed result.
    """
    connection = session.session if isinstance(session, mcp.Client) else session
    listed: dict[str, types.Tool] = {}
    cursors: set[str | None] = {None}
    page = await connection.list_tools()
    while True:
        listed |= {entry.name: entry for entry in page.tools}
        if page.next_cursor is None:
            break
        if page.next_cursor in cursors:
            raise ToolDefinitionError("The MCP server's list of tools goes round in a circle.")
        cursors.add(page.next_cursor)
        page = await connection.list_tools(
            params=types.PaginatedRequestParams(cursor=page.next_cursor)
        )
    names = _names(list(listed))
    return [
        Tool.from_schema(
            names[name],
            entry.input_schema,
            _caller(session, name),
            description=entry.description or entry.title,
            namespace=namespace,
            needs_approval=needs_approval
            if isinstance(needs_approval, bool)
            else name in needs_approval,
            timeout=timeout,
            keep_nulls=True,
        )
        for name, entry in listed.items()
    ]


def _names(names: list[str]) -> dict[str, str]:
    """MCP allows dots and longer names, which model servers refuse. No two may become one."""
    spelt = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names}
    users = Counter(spelt.values())
    return {
        name: new
        if 0 < len(new) <= 64 and (new == name or users[new] == 1)
        else f"{new[:54]}_{stable_id(name, 9)}"
        for name, new in spelt.items()
    }


def _caller(
    session: mcp.Client | mcp.ClientSession, name: str
) -> Callable[[dict[str, object]], Awaitable[object]]:
    async def call(arguments: dict[str, object]) -> object:
        try:
            result = await session.call_tool(name, arguments)
        except mcp.ConnectionClosedError:
            raise  # no later call could work, so this ends the run
        except mcp.MCPError as error:
            raise ToolError(str(error)) from error
        parts = [_as_part(block) for block in result.content]
        if result.structured_content is not None and not text_of(parts):
            parts.insert(0, Text(dump_json(result.structured_content).decode()))
        if result.is_error:
            said = "\n".join(part.text for part in parts if isinstance(part, Text))
            raise ToolError(said or "The tool failed.")
        return parts or ""

    return call


def _as_part(block: types.ContentBlock) -> Part:
    match block:
        case types.TextContent(text=text):
            return Text(text)
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return Text(text)
        case types.ResourceLink(uri=uri):
            return Text(f"[A link to {uri}]")
        case types.ImageContent(data=data):
            return _from_base64(data)
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data)):
            return _from_base64(data)
        case _:
            return Text(f"[Left out: {block.type} content]")


def _from_base64(data: str) -> Part:
    try:
        return attach(base64.b64decode(data))
    except ValueError:
        return Text("[Left out: a file of a kind that models do not take]")
