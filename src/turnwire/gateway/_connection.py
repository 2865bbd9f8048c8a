"""What `serve` tells a request about its connection, which ASGI would take a task to find out."""

from __future__ import annotations

import asyncio
from typing import Protocol

CONNECTION = "turnwire.connection"
"""Its key in the ASGI scope. Another server's scope has none."""


class Connection(Protocol):
    hang_up: asyncio.Future[None]
    """It is done once the client has gone."""
    is_in_body: bool
    """More of a body is yet to come."""
