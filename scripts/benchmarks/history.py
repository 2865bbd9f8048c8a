"""An agent's history: it is asked, it thinks, it calls a tool, it answers, and so on."""

from __future__ import annotations

import json
from base64 import urlsafe_b64encode
from dataclasses import dataclass
from random import Random
from typing import Any

from benchmarks.script import ITEM_MARK, Endpoint, Script

TOOL = "read_file"
_ITEMS_PER_ROUND = {"responses": 5, "chat": 4}  # Chat has no item for reasoning


@dataclass(frozen=True)
class Round:
    question: str
    reasoning: dict[str, Any]
    call_id: str
    arguments: str
    result: str
    answer: str


def rounds(endpoint: Endpoint, items: int) -> list[Round]:
    return [one_round(number) for number in range(items // _ITEMS_PER_ROUND[endpoint])]


def wire_history(endpoint: Endpoint, script: Script) -> list[Any]:
    """Return the history and then the prompt, as plain dicts."""
    spell = as_items if endpoint == "responses" else _as_messages
    earlier = [item for each in rounds(endpoint, script.items) for item in spell(each)]
    return [*earlier, {"role": "user", "content": script.prompt}]


def one_round(number: int) -> Round:
    random, path = Random(number), f"src/orders/step_{number}.py"
    return Round(
        question=f"{ITEM_MARK} What does {path} do when the basket is empty? Keep it short.",
        reasoning={
            "type": "reasoning",
            "id": f"rs_{random.randbytes(24).hex()}",
            "summary": [],
            "encrypted_content": ITEM_MARK + urlsafe_b64encode(random.randbytes(750)).decode(),
        },
        call_id=f"call_{random.randbytes(12).hex()}",
        arguments=json.dumps({"path": path, "first_line": 1, "why": ITEM_MARK}),
        result=ITEM_MARK + '\n    if not basket.lines:\n        raise Empty("no lines")' * 10,
        answer=ITEM_MARK + " It raises `Empty` before any price is looked up." * 5,
    )


def as_items(each: Round) -> list[dict[str, Any]]:
    return [
        {"role": "user", "content": each.question},
        each.reasoning,
        {
            "type": "function_call",
            "call_id": each.call_id,
            "name": TOOL,
            "arguments": each.arguments,
        },
        {"type": "function_call_output", "call_id": each.call_id, "output": each.result},
        {"role": "assistant", "content": each.answer},
    ]


def _as_messages(each: Round) -> list[dict[str, Any]]:
    function = {"name": TOOL, "arguments": each.arguments}
    return [
        {"role": "user", "content": each.question},
        {
            "role": "assistant",
            "tool_calls": [{"id": each.call_id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": each.call_id, "content": each.result},
        {"role": "assistant", "content": each.answer},
    ]
