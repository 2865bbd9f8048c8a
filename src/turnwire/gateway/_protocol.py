"""uvicorn's protocols, each with one change."""

from __future__ import annotations

import re
from typing import cast

from uvicorn._types import ASGIReceiveEvent
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from turnwire.gateway._context import DRAIN

_OFFER = re.compile(rb"\r\nupgrade:[ \t]*h2c[ \t]*(?=\r\n)", re.IGNORECASE)


class DecliningHttp2(HttpToolsProtocol):
    """Java's default client offers it with each POST, and httptools would then drop the body."""

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        is_between_requests = cycle is None or (cycle.response_complete and not cycle.more_body)
        if is_between_requests and data.startswith(b"POST "):
            head_end = data.find(b"\r\n\r\n")
            if offer := _OFFER.search(data, 0, len(data) if head_end < 0 else head_end + 2):
                data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)


class DrainingWebSocket(WebSocketsSansIOProtocol):
    """At a shutdown uvicorn would close it at once, and so cut off the running turn."""

    def shutdown(self) -> None:
        if self.handshake_complete and self.initial_response is None and not self.close_sent:
            self.queue.put_nowait(cast("ASGIReceiveEvent", {"type": DRAIN}))
        else:
            super().shutdown()
