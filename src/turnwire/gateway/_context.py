"""One HTTP request from first to last, and its one line in the log."""

from __future__ import annotations

import logging
import os
from time import monotonic

from turnwire._client.memory import BoundedSet
from turnwire._endpoints.from_wire import WireFault
from turnwire._vocabulary.notices import Notice
from turnwire._vocabulary.reply import Usage
from turnwire.gateway._access import Caller
from turnwire.gateway._failure import Failure, internal

log = logging.getLogger("turnwire.gateway")


def new_id(prefix: str) -> str:
    return prefix + os.urandom(16).hex()


class RequestContext:
    def __init__(self, method: str, route: str) -> None:
        self.id = new_id("req_")
        self.started = monotonic()
        self.method = method
        self.route = route
        self.caller: Caller | None = None
        self.model: str | None = None
        self.status: int | None = None
        self.outcome = "disconnected"
        self.usage: Usage | None = None
        self.notices: list[Notice] = []
        self._cause: str | None = None
        self._headers = {"x-request-id": self.id}

    def notice(self, code: str, what: str, why: str, remedy: str) -> None:
        self.notices.append(Notice(code=code, what=what, why=why, remedy=remedy))

    def add_header(self, name: str, value: str) -> None:
        self._headers[name] = value

    def headers(self) -> dict[str, str]:
        if self.notices:
            return {**self._headers, "x-turnwire-notices": self._notice_codes()}
        return self._headers

    def failure_of(self, error: Exception) -> Failure:
        """Put any exception in the client's terms. One that is our own fault is logged."""
        if isinstance(error, Failure):
            return error
        if isinstance(error, WireFault):
            return Failure(400, error.code, str(error), param=error.param)
        log.error("%s failed", self.id, exc_info=error)
        return internal()

    def fail(self, failure: Failure) -> None:
        self.outcome, self._cause = failure.code, failure.cause
        self._headers |= failure.headers

    def report(self, explained: BoundedSet) -> None:
        """Write the line. Each cause of a notice is spelt out the first time that it occurs."""
        for notice in self.notices[:20]:
            if explained.add(hash((notice.code, notice.why))):
                log.warning("%s [%s]", notice, notice.code)
        if not log.isEnabledFor(logging.INFO):
            return
        line = (
            f"{self.id} {self.method} {self.route} status={self.status or '-'} "
            f"outcome={self.outcome} time={(monotonic() - self.started) * 1000:.0f}ms"
        )
        if self.caller:
            line += f" token={self.caller.name!r}"
        if self.model:
            line += f" model={self.model[:100]!r}"
        if usage := self.usage:
            line += f" input_tokens={usage.input_tokens} output_tokens={usage.output_tokens}"
        if self.notices:
            line += f" notices={self._notice_codes()}"
        if self._cause:
            line += f" cause={self._cause!r}"
        log.info("%s", line)

    def _notice_codes(self) -> str:
        return ",".join(dict.fromkeys(notice.code for notice in self.notices))
