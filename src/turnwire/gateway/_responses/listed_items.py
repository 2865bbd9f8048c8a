"""Input as a server lists it: each item with its type, id and status, and content as a list."""

from __future__ import annotations

from hashlib import sha256
from typing import cast

_DEFAULTS: dict[object, dict[str, object]] = {
    "input_image": {"detail": "auto", "image_url": None},
    "output_text": {"annotations": [], "logprobs": []},
    "reasoning": {"summary": []},
    **{
        kind: {"status": "completed"}
        for kind in (
            "message",
            "function_call",
            "function_call_output",
            "custom_tool_call",
            "custom_tool_call_output",
        )
    },
}


def listed_items(input: object, owner: str) -> list[dict[str, object]]:
    """`input` is the JSON of a request that was accepted. Ids follow from `owner` and position."""
    entries = [{"role": "user", "content": input}] if isinstance(input, str) else input
    items: dict[object, dict[str, object]] = {}
    for position, entry in enumerate(cast("list[dict[str, object]]", entries)):
        item = _filled(entry, "message" if entry.get("role") else "item_reference")
        if item["type"] == "message":
            item["content"] = _content(item)
        elif isinstance(output := item.get("output"), list) and item["type"] in _DEFAULTS:
            item["output"] = [_filled(part, "input_text") for part in output]
        # A page begins after an id, so no two may be equal.
        if not isinstance(id := item.get("id"), str) or not id or id in items:
            digest = sha256(f"{owner} {position}".encode()).hexdigest()[:32]
            item["id"] = f"{'msg' if item['type'] == 'message' else 'item'}_{digest}"
        items[item["id"]] = item
    return list(items.values())


def _content(message: dict[str, object]) -> list[dict[str, object]]:
    kind = "output_text" if message["role"] == "assistant" else "input_text"
    content = message["content"]
    parts = content if isinstance(content, list) else [{"text": content}]
    return [_filled(part, kind) for part in parts]


def _filled(value: dict[str, object], default_type: str) -> dict[str, object]:
    given = {"type": default_type} | {
        key: entry for key, entry in value.items() if entry is not None
    }
    return {**_DEFAULTS.get(given["type"], {}), **given}
