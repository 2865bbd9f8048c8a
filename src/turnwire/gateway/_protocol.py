"""uvicorn's fast HTTP protocol, made to serve clients that offer cleartext HTTP/2."""

from __future__ import annotations

import re

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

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
