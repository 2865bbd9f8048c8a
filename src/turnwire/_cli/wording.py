"""The SDK's errors and notices in the words of the command line: flags, not keywords."""

from __future__ import annotations

import re
from dataclasses import asdict

from turnwire import APIError, NetworkError, Notice, TurnwireError

_PHRASES = {
    "api_key= or headers=": "api_key=",
    "If it is one, pass media_type=; otherwise download": "Download",
    "Install httpx[socks] and pass an httpx client as http_client=, or add": "Add",
    "Add a ToolResult for each call, or use run().": "The command line runs no tools.",
}
_FLAGS = {
    "api_key": "--api-key-env NAME",
    "base_url": "--base-url",
    "capabilities": "--capabilities FILE",
    "endpoint": "--endpoint",
    "max_output_tokens": "--max-output-tokens",
    "max_retries": "--max-retries",
    "model": "--model",
    "server": "--server",
    "timeout": "--timeout",
    "top_p": "--top-p",
}
_KEYWORD = re.compile(r"""(?<!\S)(\w+)(=(?:["']([\w.-]+)["'])?)?(?=[.,]?(?:\s|$))""")


def in_flags(text: str) -> str:
    for phrase, replacement in _PHRASES.items():
        text = text.replace(phrase, replacement)
    return _KEYWORD.sub(_as_flag, text)


def error_in_flags(error: TurnwireError) -> str:
    """Reword an error, but not what the server itself said."""
    text = str(error)
    if isinstance(error, APIError) and not isinstance(error, NetworkError):
        before, quoted, after = text.partition(error.message or text)
        return before + quoted + in_flags(after)
    return in_flags(text)


def notice_record(notice: Notice) -> dict[str, str]:
    return {**asdict(notice), "remedy": in_flags(notice.remedy)}


def _as_flag(match: re.Match[str]) -> str:
    name, assignment, value = match.groups()
    is_ordinary_word = not assignment and "_" not in name
    if name not in _FLAGS or is_ordinary_word:
        return match[0]
    return f"{_FLAGS[name]} {value}" if value else _FLAGS[name]
