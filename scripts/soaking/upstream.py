"""A Chat Completions server that writes its name at a steady pace."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress

from aiohttp import web

DELTAS = 8
FIRST_EVENT_SECONDS = 0.02
USAGE = {"prompt_tokens": 11, "completion_tokens": DELTAS, "total_tokens": 11 + DELTAS}


def serve(name: str, port: int, pace: float) -> None:
    def chunk(**choice: object) -> bytes:
        usage = {"usage": USAGE} if "finish_reason" in choice else {}
        return f"data: {json.dumps({'choices': [{'index': 0, **choice}], **usage})}\n\n".encode()

    async def answer(request: web.Request) -> web.StreamResponse:
        if not (await request.json()).get("stream"):
            await asyncio.sleep(pace * DELTAS)
            message = {"role": "assistant", "content": f"{name} " * DELTAS}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response({"choices": [choice], "usage": USAGE})
        await asyncio.sleep(FIRST_EVENT_SECONDS)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for _ in range(DELTAS):
                await response.write(chunk(delta={"content": f"{name} "}))
                await asyncio.sleep(pace)
            await response.write_eof(chunk(delta={}, finish_reason="stop") + b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, host="127.0.0.1", port=port, reuse_port=True, backlog=2048, print=None)
