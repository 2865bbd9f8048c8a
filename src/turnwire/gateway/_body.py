"""A request's bytes, held to the limits before any object is made of them."""

from __future__ import annotations

from turnwire._endpoints.from_wire import WireFault
from turnwire._transport.body import nests_deeper

_VALUES_PER_ITEM = 20


def check_shape(body: bytes, max_depth: int, max_items: int) -> None:
    """Refuse what would be costly to decode, before any object is made of it."""
    most = max_items * _VALUES_PER_ITEM
    if len(body) > most and _holds_more_values(body, most):
        raise WireFault(None, f"The request holds more than {most} JSON values.", "too_many_items")
    if nests_deeper(body, max_depth):
        raise WireFault(None, f"The request is nested more than {max_depth} deep.", "too_deep")


def _holds_more_values(body: bytes, most: int) -> bool:
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 2 * most:
        return True
    return sum(outside.count(b",") for outside in unescaped.split(b'"')[::2]) > most
