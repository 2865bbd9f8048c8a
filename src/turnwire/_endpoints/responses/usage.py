"""The token counts of a response. A fault in them never fails a call."""

from __future__ import annotations

from msgspec import Raw

from turnwire._endpoints.codec import counter
from turnwire._vocabulary.codec.wire import decode_optional
from turnwire._vocabulary.reply import Usage
from turnwire_schemas.responses.read import ResponseUsage


def read_usage(raw: Raw) -> Usage:
    usage = decode_optional(raw, ResponseUsage) or ResponseUsage()
    inputs, outputs = usage.input_tokens_details, usage.output_tokens_details
    return Usage(
        input_tokens=counter(usage.input_tokens),
        output_tokens=counter(usage.output_tokens),
        total_tokens=counter(usage.total_tokens),
        reasoning_tokens=counter(outputs.reasoning_tokens) if outputs else 0,
        cached_tokens=counter(inputs.cached_tokens) if inputs else 0,
    )
