"""A request's `input` as messages, under the gateway's rules."""

from __future__ import annotations

import re

from msgspec import Raw

from turnwire._endpoints.from_wire import decode, unknown_tag
from turnwire._endpoints.responses.from_wire import ItemReader
from turnwire._vocabulary.parts import Reasoning
from turnwire.gateway._context import RequestContext
from turnwire.gateway._frontend import Services
from turnwire.gateway._responses.sealing import Seal
from turnwire_schemas.open_responses import accept

_HOSTED_ITEM = re.compile(r"(mcp)_\w+|(\w+?)(?:_call_output|_call|_output)|[\w.-]+:[\w.-]+")
"""The items of hosted tools, with the tool's family, and the standard's vendor extensions."""


class InputReader(ItemReader):
    def __init__(self, services: Services, seal: Seal, context: RequestContext) -> None:
        super().__init__(services.policy, services.settings["max_items"])
        self._policy = services.policy
        self._seal = seal
        self._context = context

    def unseal(self, item: accept.ReasoningItemParam, raw: Raw, at: str) -> Reasoning | None:
        part = self._seal.unseal(item.encrypted_content or "")
        if part is None:
            why = "its encrypted_content is missing, or was not sealed here for this token"
            remedy = "Send reasoning items back as they came, with the same token."
            self._context.notice("reasoning_dropped", "Reasoning was left out", why, remedy)
        return part

    def read_opaque(self, kind: str, raw: Raw, at: str) -> None:
        if kind == "compaction":
            return self._leave_out(kind, "this gateway did not make it")
        found = _HOSTED_ITEM.fullmatch(kind) if len(kind) <= 64 else None
        if found is None:
            raise unknown_tag(at, "type", kind, {"message": None, **accept.ITEM_PARAM})
        family = found[1] or found[2] or kind
        if any(f"{tool}_".startswith(f"{family}_") for tool in self._policy.hosted_tools):
            return super().read_opaque(kind, raw, at)
        self._policy.check_raw(decode(raw, dict[str, object], at), at, is_sent=False)
        return self._leave_out(kind, "its tool is not in gateway.allow.hosted_tools")

    def _leave_out(self, kind: str, why: str) -> None:
        what = f"A {kind!r} item was left out"
        self._context.notice("item_dropped", what, why, "There is nothing to do.")
