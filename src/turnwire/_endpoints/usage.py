"""Token counts in the terms that `Usage` promises."""

from __future__ import annotations

from turnwire._vocabulary.reply import Usage


def count_usage(
    *,
    input: int | None,
    output: int | None,
    total: int | None,
    reasoning: int | None,
    cached: int | None,
    written: int | None,
) -> Usage:
    """Anything that cannot be a count is 0."""
    has_both = input is not None and output is not None
    input, output, total, reasoning, cached, written = [
        count if count and count > 0 else 0
        for count in (input, output, total, reasoning, cached, written)
    ]
    # Some servers count reasoning only in the total. Others do that with their cache.
    gap = total - input - output
    is_cache = gap in (cached, written, cached + written)
    if gap > 0 and input and has_both and (gap == reasoning or not (reasoning or is_cache)):
        output, reasoning = output + gap, gap
    return Usage(
        input_tokens=input,
        output_tokens=output,
        total_tokens=total,
        reasoning_tokens=reasoning,
        cached_tokens=cached,
        cache_write_tokens=written,
    )
