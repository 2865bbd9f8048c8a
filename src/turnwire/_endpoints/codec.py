"""The seam between the client and the two endpoints.

An endpoint builds a request body and reads the answer. It does no I/O and catches nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from msgspec import Raw, Struct

from turnwire._capabilities.routing import Route
from turnwire._endpoints.draft import Draft
from turnwire._endpoints.history.dialect import Dialect
from turnwire._endpoints.history.turns import Turn
from turnwire._endpoints.notices import Notices
from turnwire._vocabulary.codec.json_text import JsonObject, dump_json, parse_json
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.tools import ToolSpec

if TYPE_CHECKING:
    from turnwire_schemas.responses.write import Tool as HostedTool


class Prompt(Struct, frozen=True, kw_only=True):
    """What to ask, already gated and repaired."""

    route: Route
    turns: list[Turn]
    tools: list[ToolSpec]
    hosted_tools: list[HostedTool]
    options: Options
    stream: bool
    json_mode: bool
    """Ask for JSON of any shape, since the schema is in the system prompt."""


class Reader(Protocol):
    """Writes one answer into a draft."""

    @property
    def is_complete(self) -> bool:
        """The whole answer has arrived, though accounting may follow."""

    @property
    def is_over(self) -> bool:
        """Nothing more will follow."""

    def read_body(self, data: bytes) -> None: ...

    def read_event(self, data: bytes) -> None: ...

    def finish(self) -> None:
        """End the open parts, and settle the usage and the stop reason."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EndpointCodec:
    path: str
    dialect: Callable[[Route, Options], Dialect]
    build_body: Callable[[Prompt, Notices], JsonObject]
    reader: Callable[[Prompt, Draft], Reader]


class ReportedFailure(Exception):
    """The server says that it failed, inside an HTTP 200. The client classifies `data`."""

    def __init__(self, data: bytes | Raw, fallback: str = "The server reported an error.") -> None:
        super().__init__(fallback)
        self.data = bytes(data)
        self.fallback = fallback


def holds_error(value: object) -> bool:
    """Whether an `error` field is set. Some servers fill it with empty strings when all is well."""
    if isinstance(value, Raw):
        value = parse_json(value) if value else None
    return any(value.values()) if isinstance(value, dict) else bool(value)


def arguments_text(value: object) -> str:
    """Return a call's arguments, which some servers send as an object."""
    if value is None:
        return ""
    return value if isinstance(value, str) else dump_json(value).decode()
