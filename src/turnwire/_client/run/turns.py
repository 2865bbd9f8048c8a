"""One model call of a run, and the compactions that make room for it."""

from __future__ import annotations

from collections.abc import Callable

from turnwire._client.call.call import Call
from turnwire._client.call.call_input import CallInput
from turnwire._client.observer import Observer
from turnwire._client.run.checkpoints import Checkpoints
from turnwire._client.run.compactor import STORED, Compactor
from turnwire._client.run.ledger import Ledger
from turnwire._client.run.steps import Emit, Steps, call_model
from turnwire._client.run.transcript import estimate_tokens
from turnwire._client.target import Target
from turnwire._endpoints.draft import NO_USAGE
from turnwire._vocabulary.compaction import compaction_in
from turnwire._vocabulary.errors import ConfigError, ContextOverflowError, TurnwireError
from turnwire._vocabulary.events import Compacted
from turnwire._vocabulary.messages import Message
from turnwire._vocabulary.options import continues_stored, merge_options
from turnwire._vocabulary.reply import Reply, Usage


class Turns:
    """The model calls of one run.

    Attributes:
        call: The one in progress, or else the last.
        usage: Of all calls so far, compactions and failures included.
    """

    def __init__(self, target: Target, compact_at: int | None, *, streams_to_caller: bool) -> None:
        self.call: Call | None = None
        self.usage = Usage()
        self._target = target
        self._compact_at = compact_at
        self._streams_to_caller = streams_to_caller
        self._counted: Reply | None = None

    def take(
        self,
        ask: Callable[[], CallInput],
        ledger: Ledger,
        checkpoints: Checkpoints,
        observer: Observer,
    ) -> Steps[tuple[CallInput, Call, Reply]]:
        """`ask` gives the question as the conversation then stands."""

        def compact(question: CallInput) -> Steps[bool]:
            compactor = Compactor(self._target, question, observer, is_of_a_run=True)
            try:
                compaction = yield from compactor.compact()
            finally:
                self.usage += compactor.usage
            if compaction is not None:
                ledger.add_compaction(question.messages, compaction)
                yield from checkpoints.save()
                yield Emit(Compacted(compaction, compactor.usage))
                ledger.check()
            return compaction is not None

        question, may_compact = ask(), self._compact_at is not None
        if self._is_full(question, observer) and (yield from compact(question)):
            question, may_compact = ask(), False
        while True:
            self.call = call = Call(
                self._target, question, streams_to_caller=self._streams_to_caller, observer=observer
            )
            try:
                reply = yield from call_model(call)
            except TurnwireError as error:
                self.usage += error.usage
                is_overflow = isinstance(error, ContextOverflowError) and not call.has_shown_events
                if not (is_overflow and may_compact and (yield from compact(question))):
                    raise
                question, may_compact = ask(), False
            else:
                self.usage += reply.usage if call.wasted is NO_USAGE else reply.usage + call.wasted
                self._counted = reply
                return question, call, reply

    def _is_full(self, question: CallInput, observer: Observer) -> bool:
        if self._compact_at is None:
            return False
        if continues_stored(merge_options(self._target.config.defaults, question.options)):
            raise ConfigError(f"compact_at has no effect. {STORED}")
        reply, since = self._counted, list[Message]()
        for message in reversed(question.messages) if reply and reply.usage.input_tokens else ():
            if compaction_in(message):
                break
            if reply and message is reply.message:
                return reply.usage.total_tokens + estimate_tokens(since) > self._compact_at
            since.append(message)
        whole = Compactor(self._target, question, observer, is_of_a_run=True)
        return whole.estimate() > self._compact_at
