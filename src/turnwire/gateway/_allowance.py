"""A token's rate and daily budget, which all workers and replicas count in the store."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Awaitable
from contextlib import aclosing
from time import monotonic, time

from turnwire._client.run.transcript import CHARACTERS_IN_A_TOKEN, estimate_tokens
from turnwire._vocabulary.events import ReplyEnd
from turnwire._vocabulary.messages import Message, SystemMessage
from turnwire._vocabulary.reply import Usage
from turnwire.gateway._access import Caller
from turnwire.gateway._admission import too_many
from turnwire.gateway._backends import Events
from turnwire.gateway._backends.summary import Summary
from turnwire.gateway._context import log
from turnwire.gateway._failure import Failure
from turnwire.gateway._request import Request
from turnwire.gateway._store.state import State

_MINUTE, _DAY = 60.0, 24 * 3600
_PROMPT_REFUSALS = 50


class Allowance:
    def __init__(self, state: State) -> None:
        self._state = state
        self._blocked_until: dict[str, float] = {}
        self._refusals: Counter[str] = Counter()
        self._second = 0
        self._owed: Counter[str] = Counter()
        """By scope: tokens that the store did not take, as when it is full."""
        self._charges: set[asyncio.Task[None]] = set()

    async def check(self, caller: Caller) -> None:
        """Count a request, or refuse it. One that is refused does not count."""
        if budget := caller.limits.get("tokens_per_day"):
            day, elapsed = divmod(time(), _DAY)
            owed = self._owed[caller.scope]
            if await self._state.spend(caller.scope, int(day), 0) + owed >= budget:
                if owed:
                    self.charge(caller, 0)
                why = f"This token has used its {budget} tokens for today."
                raise too_many(why, _DAY - elapsed, "insufficient_quota")
        if rate := caller.limits.get("requests_per_minute"):
            wait = self._blocked_until.get(caller.scope, 0) - monotonic()
            if wait <= 0 and (wait := await self._state.hit(caller.scope, rate, _MINUTE)) > 0:
                self._blocked_until[caller.scope] = monotonic() + wait
            if wait > 0:
                raise too_many(f"This token is at its limit of {rate} requests a minute.", wait)

    async def slow_down(self, name: str) -> None:
        """A client that ignores `retry-after` must not take the processor from the others."""
        if self._second != (second := int(monotonic())):
            self._second = second
            self._refusals = Counter({name: n // 2 for name, n in self._refusals.items() if n > 1})
        self._refusals[name] += 1
        if self._refusals[name] > _PROMPT_REFUSALS:
            await asyncio.sleep(1)

    async def metered(self, events: Events, request: Request, caller: Caller) -> Events:
        """Charge for an answer before it ends, and by an estimate for one that is broken off."""
        characters, is_owed = 0, True
        try:
            async with aclosing(events):
                async for event in events:
                    if type(event) is ReplyEnd:
                        is_owed, reply = False, event.reply
                        used = reply.usage.total_tokens
                        await asyncio.shield(
                            self.charge(caller, used or _estimate(request, reply.message))
                        )
                    else:
                        characters += len(getattr(event, "text", ""))
                    yield event
        except Failure:
            is_owed = is_owed and characters > 0  # a refusal costs nothing
            raise
        finally:
            if is_owed:
                self.charge(caller, _estimate(request) + characters // CHARACTERS_IN_A_TOKEN)

    async def metered_summary(
        self, work: Awaitable[Summary], request: Request, caller: Caller
    ) -> Summary:
        usage: Usage | None = Usage()
        try:
            summary = await work
            usage = summary.usage
            return summary
        except Failure as failure:
            usage = failure.usage
            raise
        finally:
            if usage is not None:
                await asyncio.shield(self.charge(caller, usage.total_tokens or _estimate(request)))

    def charge(self, caller: Caller, tokens: int) -> asyncio.Task[None]:
        """In a task of its own, since the request's may be cancelled."""

        async def spend() -> None:
            due = max(tokens + self._owed.pop(caller.scope, 0), 1)
            try:
                await self._state.spend(caller.scope, int(time() // _DAY), due)
            except Failure as failure:
                self._owed[caller.scope] += due
                log.error("%d tokens of %r are not stored yet: %s", due, caller.name, failure.cause)

        self._charges.add(task := asyncio.create_task(spend()))
        task.add_done_callback(self._charges.discard)
        return task

    async def close(self) -> None:
        await asyncio.gather(*self._charges)


def _estimate(request: Request, *more: Message) -> int:
    schemas = [(spec.name, spec.description, spec.parameters) for spec in request.tools.own]
    preamble = (
        f"{request.instructions or ''}{schemas or ''}{request.options.get('output_schema', '')}"
    )
    return estimate_tokens([SystemMessage(preamble), *request.messages, *more])
