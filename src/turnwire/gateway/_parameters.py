"""Naming the parameters of a request that nothing carries out."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set

from msgspec import Raw

from turnwire._endpoints.from_wire import decode
from turnwire.gateway._context import RequestContext

_ASKS_NOTHING = frozenset({b"null", b"[]", b"{}", b'""'})
_OFF_BY_DEFAULT = frozenset({"logprobs", "top_logprobs", "store", "include_obfuscation"})
_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_MOST_NAMED = 20


def report_unread(
    fields: Mapping[str, Raw], read: Mapping[str, Set[str]], context: RequestContext, at: str = ""
) -> None:
    """`read` has the keys that a door acts on, under `""` or under the name of their object.

    It lists what is read and not what is dropped, so a parameter that is new is named too.
    """
    unread = []
    if not fields.keys() <= read[at]:
        unread = [n for n, value in fields.items() if n not in read[at] and _asks(n, value)]
    for name in unread[:_MOST_NAMED]:
        # The name is the client's own text, and goes into the log.
        path = f"{at}.{name}".removeprefix(".") if _NAME.fullmatch(name) else "A parameter"
        context.drop_parameter(path, "the gateway does not carry it")
    for name in () if at else read.keys() & fields.keys() - {""}:
        if bytes(fields[name]).startswith(b"{"):
            report_unread(decode(fields[name], dict[str, Raw], name), read, context, name)


def _asks(name: str, value: Raw) -> bool:
    text = bytes(value) if len(value) < 6 else None
    return text not in _ASKS_NOTHING and not (name in _OFF_BY_DEFAULT and text in (b"false", b"0"))
