"""An MCP server on stdio, with one tool for Codex to find."""

import json
import sys

TOOL = {
    "name": "tide",
    "description": "The height of the tide in a harbour.",
    "inputSchema": {"type": "object", "properties": {"harbour": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}

for request in map(json.loads, sys.stdin):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            about = {"serverInfo": {"name": "sea", "version": "1"}, "capabilities": {"tools": {}}}
            result = {"protocolVersion": params["protocolVersion"], **about}
        case "tools/list":
            result = {"tools": [TOOL]}
        case "tools/call":
            result = {
                "content": [{"type": "text", "text": f"3 m in {params['arguments']['harbour']}"}]
            }
        case _:
            result = {}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
