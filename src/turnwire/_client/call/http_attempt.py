"""One HTTP exchange, with no I/O: bytes in, events out, and at the end a reply or an error."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import takewhile
from time import monotonic

from turnwire._client.plan import Plan
from turnwire._endpoints.codec import ReportedFailure
from turnwire._endpoints.draft import Draft
from turnwire._transport.body import Body
from turnwire._transport.interface import HttpRequest
from turnwire._transport.sse import ErrorData
from turnwire._vocabulary.codec.json_text import parse_json
from turnwire._vocabulary.errors import (
    APIError,
    CallTimeoutError,
    NetworkError,
    ProtocolError,
    TruncatedStreamError,
)
from turnwire._vocabulary.events import Event, WireEvent
from turnwire._vocabulary.limits import Limits
from turnwire._vocabulary.reply import Reply

_REQUEST_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id")


class HttpAttempt:
    def __init__(
        self, plan: Plan, request: HttpRequest, limits: Limits, *, shows_reasoning: bool
    ) -> None:
        self.request = request
        self.started = monotonic()
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.is_reading = True
        self.has_emitted = False
        """An event has been handed out."""
        self.draft = Draft(plan.origin, show_reasoning=shows_reasoning)
        self._plan = plan
        self._limits = limits
        self._reader = plan.codec.reader(plan.prompt, self.draft)
        self._wants_wire_events = bool(plan.prompt.options.get("wire_events"))
        self._body = Body("", limits)
        self._error_body: bytearray | None = None
        self._failure: Exception | None = None
        self._deadline: float | None = None

    @property
    def request_id(self) -> str | None:
        return next(filter(None, map(self.headers.get, _REQUEST_ID_HEADERS)), None)

    @property
    def is_reusable(self) -> bool:
        """Whether the connection is worth keeping."""
        return self._failure is None and self._reader.is_complete

    def open(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers
        self._body = Body(headers.get("content-type", ""), self._limits)
        if not 200 <= status < 300:
            self._error_body = bytearray()

    def read_timeout(self) -> float:
        """Return how long the next read may take. Only a real event winds the clock up again."""
        if self._deadline is None:
            self._deadline = monotonic() + self.request.timeout
            return self.request.timeout
        if (left := self._deadline - monotonic()) > 0:
            return left
        raise CallTimeoutError("The server sent nothing of use in time.")

    def feed(self, chunk: bytes) -> Iterable[Event]:
        """Take the next bytes, or `b""` at the end.

        A failure is kept for `outcome`, so that the events before it are still handed out,
        however the bytes were split.
        """
        cancel = self.request.cancel
        if not chunk or (cancel is not None and cancel.cancelled):
            self.is_reading = False
            return ()
        try:
            if self._error_body is not None:
                self._collect_error(self._error_body, chunk)
            else:
                for data in self._body.feed(chunk):
                    self._deadline = None
                    self._read_event(data)
                    if self._reader.is_over:
                        self.is_reading = False
                        break
        except Exception as failure:
            self.fail(failure)
        if events := self.draft.take_events():
            self.has_emitted = True
        return events if cancel is None else takewhile(lambda _: not cancel.cancelled, events)

    def fail(self, failure: Exception) -> None:
        self.is_reading = False
        self._failure = self._failure or failure

    def outcome(self) -> APIError | None:
        """Finish reading, and return the failure if there was one. This is the one handler."""
        try:
            self._finish()
        except ReportedFailure as failure:
            return self._classify(failure.data, failure.fallback)
        except APIError as error:
            return error
        except Exception as cause:
            unreadable = ProtocolError(
                f"The server's answer is unreadable: {type(cause).__name__}."
            )
            unreadable.__cause__ = cause
            return unreadable
        return None

    def reply(self) -> Reply:
        """Return what has arrived."""
        draft, plan = self.draft, self._plan
        return Reply(
            message=draft.message(),
            endpoint=plan.origin.endpoint,
            model=draft.model or plan.prompt.route.model,
            usage=draft.usage,
            notices=(*plan.notices, *draft.notices),
            request_id=self.request_id,
            wire=draft.wire,
        )

    def _read_event(self, data: bytes) -> None:
        self._body.check(data)
        if type(data) is ErrorData:
            raise ReportedFailure(data)
        if self._wants_wire_events and data != b"[DONE]":
            self.draft.events.append(WireEvent(endpoint=self._plan.origin.endpoint, data=data))
        self._reader.read_event(data)

    def _collect_error(self, body: bytearray, chunk: bytes) -> None:
        body += chunk
        if len(body) > self._limits.error_bytes:
            said = self._classify(bytes(body[:2000]), "").message[:200]
            raise ProtocolError(
                f"The server sent an error of more than {self._limits.error_bytes} bytes "
                f"(Limits.error_bytes). It begins: {said}"
            )

    def _finish(self) -> None:
        failure = self._failure
        if failure is not None and (self.status is None or not isinstance(failure, NetworkError)):
            raise failure
        if self._error_body is not None:  # its status holds even if its body broke off
            raise ReportedFailure(bytes(self._error_body), "The server gave no reason.")
        if self._body.is_document:
            if failure is not None:
                raise failure
            self._read_document(self._body.finish())
        elif not self._reader.is_over:
            self._read_last_event(self._body.finish())
        if not self._reader.is_complete:
            raise self._cut_short(failure)
        self._reader.finish()

    def _read_document(self, data: bytes) -> None:
        try:
            self._reader.read_body(data)
        except ProtocolError:
            from turnwire._transport.failures.classification import is_error_report

            if not is_error_report(data):
                raise
            raise ReportedFailure(data) from None

    def _read_last_event(self, data: bytes) -> None:
        """Read an event that lacks only its blank line. One that is cut is not whole JSON."""
        try:
            is_whole = data == b"[DONE]" or isinstance(parse_json(data), dict)
        except ValueError:
            is_whole = False
        if (is_whole or isinstance(data, ErrorData)) and self._body.is_stream:
            self._read_event(data)

    def _cut_short(self, failure: Exception | None) -> Exception:
        if isinstance(failure, CallTimeoutError):
            return failure
        if not (self._body.is_stream or self._plan.prompt.stream):
            return failure or ProtocolError("The server's answer is empty.")
        error = TruncatedStreamError(
            "The stream ended before the reply did. What had arrived is in .partial."
        )
        error.__cause__ = failure
        return error

    def _classify(self, data: bytes, fallback: str) -> APIError:
        from turnwire._transport.failures.classification import classify

        return classify(data, self.status or 200, fallback)
