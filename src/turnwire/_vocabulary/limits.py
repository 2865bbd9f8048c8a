"""How much a server may send."""

from __future__ import annotations

from dataclasses import dataclass, fields

from turnwire._vocabulary.errors import ConfigError


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on what is read from a server. Past one, the call raises `ProtocolError`.

    Attributes:
        event_bytes: One event of a stream, or one whole body. Images arrive as base64.
        error_bytes: The body of an HTTP error.
        json_depth: How deeply the arrays and objects in an event or body may nest.
    """

    event_bytes: int = 64 * 1024 * 1024
    error_bytes: int = 1024 * 1024
    json_depth: int = 200

    def __post_init__(self) -> None:
        for limit in fields(self):
            if not isinstance(value := getattr(self, limit.name), int) or value < 1:
                raise ConfigError(f"Limits.{limit.name} must be a positive integer, not {value!r}.")
