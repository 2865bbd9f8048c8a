"""What `serve` offers a request beside ASGI, which takes tasks and awaits to do the same."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

SHORTCUT = "turnwire.shortcut"
"""Its key in the ASGI scope. Another server's scope has none."""

_JSON = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"


class Shortcut:
    """A `send_` method takes only the usual case. If it returns False, go by ASGI.

    Attributes:
        hang_up: It is done once the client has gone.
    """

    __slots__ = ("_cycle", "hang_up")

    def __init__(self, cycle: RequestResponseCycle, hang_up: asyncio.Future[None]) -> None:
        self._cycle = cycle
        self.hang_up = hang_up

    @property
    def has_whole_body(self) -> bool:
        return not self._cycle.more_body

    def send_json(self, headers: Mapping[str, str], body: bytes) -> bool:
        """Send a 200 in one packet. The headers are not checked, so none may be a client's text."""
        cycle = self._cycle
        if not cycle.keep_alive or cycle.flow.write_paused or cycle.transport.is_closing():
            return False
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()
        for header in cycle.default_headers:
            lines += b"%b: %b\r\n" % header
        cycle.response_started = cycle.response_complete = True
        cycle.transport.write(_JSON % (len(body), lines, body))
        cycle.on_response()
        return True

    def send_more(self, data: bytes) -> bool:
        """Add to a stream that has begun."""
        cycle = self._cycle
        if not cycle.chunked_encoding or cycle.flow.write_paused or cycle.transport.is_closing():
            return False
        cycle.transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True
