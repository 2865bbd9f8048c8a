"""A span for each request, under the client's own. Only `telemetry` imports this."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import get_current as current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from turnwire._version import __version__
from turnwire.gateway._context import RequestContext

_TRACER = trace.get_tracer("turnwire.gateway", __version__)
_W3C = TraceContextTextMapPropagator()


@contextmanager
def traced(context: RequestContext) -> Iterator[None]:
    with _TRACER.start_as_current_span(
        f"{context.method} {context.route}",
        _W3C.extract(context.request_headers, current()),
        trace.SpanKind.SERVER,
        {"http.route": context.route, "turnwire.request.id": context.id},
        record_exception=False,  # its text may hold content
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Exception as error:
            context.outcome = getattr(error, "code", "server_error")
            raise
        finally:
            if context.outcome != "ok":
                span.set_attribute("error.type", context.outcome)
            if context.outcome == "server_error":
                span.set_status(trace.StatusCode.ERROR)
