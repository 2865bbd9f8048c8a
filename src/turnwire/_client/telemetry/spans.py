"""Observers that are spans.

A span's parent is passed by hand, and is current only while a user's function runs. A stream is
a generator, so a context that it attached would leak into its reader.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from opentelemetry import context, metrics, trace
from opentelemetry.trace import SpanKind, StatusCode

from turnwire._client.address import Address
from turnwire._client.call.attempt import Attempt
from turnwire._client.observer import Observer
from turnwire._client.plan import Plan
from turnwire._client.telemetry import conventions as names
from turnwire._version import __version__
from turnwire._vocabulary.messages import ToolResult
from turnwire._vocabulary.parts import ToolCall
from turnwire._vocabulary.reply import Reply, Usage
from turnwire._vocabulary.tools import ToolSpec


class Telemetry:
    """One client's tracer and instruments. They follow the global providers, if set later too."""

    def __init__(self) -> None:
        self.tracer = trace.get_tracer("turnwire", __version__)
        meter = metrics.get_meter("turnwire", __version__)

        def histogram(name: str, unit: str, buckets: Sequence[float]) -> metrics.Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self.duration = histogram(names.DURATION, "s", names.SECOND_BUCKETS)
        self.first_chunk = histogram(names.FIRST_CHUNK, "s", names.SECOND_BUCKETS)
        self.tool_duration = histogram(names.TOOL_DURATION, "s", names.SECOND_BUCKETS)
        self.tokens = histogram(names.TOKENS, "{token}", names.TOKEN_BUCKETS)

    def observe(self) -> Observer:
        return _Parent(self, context.get_current())


class _Parent(Observer):
    def __init__(self, telemetry: Telemetry, inside: context.Context) -> None:
        self._telemetry = telemetry
        self._context = inside

    def run(self, model: str | None) -> Observer:
        return _Span(self, "invoke_agent", SpanKind.INTERNAL, names.of_run(model))

    def call(self, plan: Plan, address: Address) -> Observer:
        name, attributes = f"chat {plan.prompt.route.model}", names.of_request(plan, address)
        content = names.request_content(plan) if _captures_content() else {}
        return _Span(self, name, SpanKind.CLIENT, attributes | content, self._telemetry.duration)

    def tool(self, call: ToolCall, spec: ToolSpec) -> Observer:
        name, attributes = f"execute_tool {call.name}", names.of_tool(call, spec)
        attributes |= names.call_content(call) if _captures_content() else {}
        return _Span(self, name, SpanKind.INTERNAL, attributes, self._telemetry.tool_duration)

    @contextmanager
    def scope(self) -> Iterator[None]:
        token = context.attach(self._context)
        try:
            yield
        finally:
            context.detach(token)


class _Span(_Parent):
    def __init__(
        self,
        parent: _Parent,
        name: str,
        kind: SpanKind,
        attributes: names.Attributes,
        duration: metrics.Histogram | None = None,
    ) -> None:
        self._span = parent._telemetry.tracer.start_span(name, parent._context, kind, attributes)
        super().__init__(parent._telemetry, trace.set_span_in_context(self._span, parent._context))
        self._attributes = attributes
        self._duration = duration
        self._started = monotonic()
        self._first_chunk: float | None = None
        self._is_open = [True]

    def attempt_ended(self, attempt: Attempt, outcome: str, retries: int) -> None:
        super().attempt_ended(attempt, outcome, retries)
        reader = attempt.reader
        if reader.plan.prompt.stream and reader.first_event_at is not None:
            self._first_chunk = reader.first_event_at - self._started

    def end(self, outcome: Reply | ToolResult | Usage | None, error: BaseException | None) -> None:
        try:
            self._is_open.pop()  # a tool's thread and its timeout may both get here
        except IndexError:
            return
        found = self._describe(outcome)
        if error is not None:
            # Only its class: its text may hold content or secrets.
            found["error.type"] = (
                type(error).__name__ if isinstance(error, Exception) else "cancelled"
            )
            self._span.set_status(StatusCode.ERROR)
        self._span.set_attributes(found)
        self._span.end()
        labels = {k: v for k, v in (self._attributes | found).items() if k in names.OF_METRICS}
        telemetry, inside = self._telemetry, self._context
        if self._duration is not None:
            self._duration.record(monotonic() - self._started, labels, inside)
        if self._first_chunk is not None:
            telemetry.first_chunk.record(self._first_chunk, labels, inside)
        for count, kind in names.token_counts(outcome.usage) if isinstance(outcome, Reply) else ():
            telemetry.tokens.record(count, labels | kind, inside)

    def _describe(self, outcome: Reply | ToolResult | Usage | None) -> names.Attributes:
        if isinstance(outcome, Reply):
            content = names.reply_content(outcome) if _captures_content() else {}
            return names.of_reply(outcome, self._first_chunk) | content
        if isinstance(outcome, ToolResult) and _captures_content():
            return names.result_content(outcome)
        return names.of_usage(outcome) if isinstance(outcome, Usage) else {}


def _captures_content() -> bool:
    return os.environ.get(names.CAPTURE_VARIABLE, "").strip().upper() in (
        "SPAN_ONLY",
        "SPAN_AND_EVENT",
    )
