"""One model call, with no I/O: its attempts, and what follows each."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

from turnwire._client.call.http_attempt import HttpAttempt
from turnwire._client.call.remedies import complete_error
from turnwire._client.config import ClientConfig, log
from turnwire._client.credentials import clean_headers
from turnwire._client.plan import CallInput, Plan, make_plan
from turnwire._endpoints.history.replay import fingerprint
from turnwire._endpoints.notices import Notices
from turnwire._transport.interface import HttpRequest
from turnwire._transport.retry import delay_before_retry
from turnwire._vocabulary.cancel import raise_if_cancelled
from turnwire._vocabulary.errors import APIError, CallCancelledError, NoticeError
from turnwire._vocabulary.events import Event, ReplyEnd
from turnwire._vocabulary.reply import Reply

DEFAULT_TIMEOUT = 600.0
_CONNECT_TIMEOUT = 15.0


class Call:
    """A driver asks for `begin`, feeds the attempt, and asks `conclude` what to do next."""

    def __init__(
        self,
        config: ClientConfig,
        question: CallInput,
        *,
        streams_to_caller: bool,
        on_reply: Callable[[Reply], object] | None = None,
    ) -> None:
        """The caller's mistakes raise here."""
        self.cancel = question.options.get("cancel")
        self.reply: Reply | None = None
        self.failure: Exception | None = None
        self._config = config
        self._question = question
        self._streams_to_caller = streams_to_caller
        self._on_reply = on_reply
        self._extra_headers = clean_headers(question.options.get("extra_headers"))
        self._retries = 0
        self._has_recovered = False
        self._attempt: HttpAttempt | None = None
        self._plan = self._make_plan(Notices())

    def check(self) -> None:
        """Raise if the call is cancelled."""
        try:
            raise_if_cancelled(self.cancel)
        except CallCancelledError as error:
            error.partial = self.partial()
            raise

    def partial(self) -> Reply | None:
        attempt = self._attempt
        has_begun = attempt is not None and attempt.status is not None and attempt.status < 300
        return attempt.reply() if attempt and has_begun else None

    def begin(self, key: object) -> HttpAttempt:
        config, plan, options = self._config, self._plan, self._question.options
        timeout = options.get("timeout") or DEFAULT_TIMEOUT
        request = HttpRequest(
            url=config.address.request_url(plan.codec.path),
            headers=config.headers(key, self._extra_headers, stream=plan.prompt.stream),
            body=plan.body,
            connect_timeout=min(timeout, _CONNECT_TIMEOUT),
            timeout=timeout,
            cancel=self.cancel,
        )
        shows = bool(options.get("summary") or options.get("stream_reasoning"))
        self._attempt = HttpAttempt(plan, request, config.limits, shows_reasoning=shows)
        return self._attempt

    def conclude(self, attempt: HttpAttempt) -> list[Event] | float:
        """Return the last events, or the seconds to wait before another attempt, or raise."""
        if self.cancel is not None and self.cancel.cancelled:
            self._log(attempt, "cancelled")
            self.check()
        error = attempt.outcome()
        self._log(attempt, type(error).__name__ if error else "ok")
        if error is None:
            self.reply = attempt.reply()
            if self._on_reply is not None:
                self._on_reply(self.reply)
            self._config.report(attempt.draft.notices)
            return [*attempt.draft.take_events(), ReplyEnd(self.reply)]

        complete_error(error, attempt, self._plan.origin.endpoint, self._config.address)
        error.partial = self.partial()
        may_resend = not (self._streams_to_caller and attempt.has_emitted)
        if self._forget_refused_reasoning(error) and may_resend:
            notices = Notices()
            notices.add(
                "reasoning_refused",
                "The request was sent again without its earlier reasoning",
                "the server refused that reasoning",
                "This happens when the key, account or region changes. There is nothing to do.",
            )
            try:
                self._plan = self._make_plan(notices)
            except NoticeError as refusal:
                raise refusal from error
            return 0.0
        delay = delay_before_retry(error, self._retries, self._config.max_retries)
        if delay is None or not may_resend:
            raise error
        self._retries += 1
        return delay

    def _make_plan(self, earlier: Notices) -> Plan:
        # Only a stream lets a cancel stop the server, so a cancellable call streams underneath.
        stream = self._streams_to_caller or self.cancel is not None
        plan = make_plan(self._config, self._question, stream=stream)
        notices = (*earlier, *plan.notices)
        if notices and self._config.on_notice == "raise":
            raise NoticeError(" ".join(map(str, notices)), notices=notices)
        self._config.report(notices)
        return plan if earlier.is_empty else replace(plan, notices=notices)

    def _forget_refused_reasoning(self, error: APIError) -> bool:
        from turnwire._transport.failures.classification import refuses_reasoning

        if self._has_recovered or not refuses_reasoning(error):
            return False
        for part in self._plan.replayed():
            self._config.refused.add(fingerprint(part))
            self._has_recovered = True
        return self._has_recovered

    def _log(self, attempt: HttpAttempt, outcome: str) -> None:
        if log.isEnabledFor(logging.DEBUG):
            usage = attempt.draft.usage
            log.debug(
                "endpoint=%s host=%s model=%r status=%s outcome=%s request_id=%r retries=%d "
                "time=%.0fms input_tokens=%d output_tokens=%d",
                self._plan.origin.endpoint,
                self._plan.origin.host,
                self._plan.prompt.route.model,
                attempt.status,
                outcome,
                attempt.request_id,
                self._retries,
                (monotonic() - attempt.started) * 1000,
                usage.input_tokens,
                usage.output_tokens,
            )
