"""A call's stay at one server: its plan, and the requests that carry it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from turnwire._client.call.call_input import CallInput
from turnwire._client.call.http_attempt import HttpAttempt
from turnwire._client.call.recovery import Recovery
from turnwire._client.call.reply_reader import ReplyReader
from turnwire._client.credentials import clean_headers
from turnwire._client.target import Target
from turnwire._endpoints.encoding import encode_body
from turnwire._endpoints.notices import Notices
from turnwire._transport.interface import HttpRequest
from turnwire._transport.retry import delay_before_retry
from turnwire._vocabulary.errors import APIError
from turnwire._vocabulary.notices import Notice
from turnwire._vocabulary.options import Options, extra_params

DEFAULT_TIMEOUT = 600.0
_CONNECT_TIMEOUT = 15.0


class Leg:
    def __init__(
        self,
        target: Target,
        question: CallInput,
        options: Options,
        *,
        stream: bool,
        announce: Callable[[tuple[Notice, ...]], None],
    ) -> None:
        """`announce` hears the notices of each plan before it is sent, and may refuse it."""
        self.target = target
        self.options = options
        self.retries = 0
        self._announce = announce
        self._extra_headers = clean_headers(options.get("extra_headers"))
        self._recovery = Recovery(target.config, question, options, stream=stream)
        self._prepare()

    @property
    def is_job(self) -> bool:
        """Whether the request starts a job that runs on without its connection."""
        return extra_params(self.plan.prompt.options, "responses").get("background") is True

    def begin(self, key: object) -> HttpAttempt:
        config, plan, options = self.target.config, self.plan, self.options
        timeout = options.get("timeout") or DEFAULT_TIMEOUT
        request = HttpRequest(
            url=config.address.request_url(plan.codec.path),
            headers=config.headers(key, self._extra_headers, stream=plan.prompt.stream),
            body=self._body,
            connect_timeout=min(timeout, _CONNECT_TIMEOUT),
            timeout=timeout,
            cancel=options.get("cancel"),
        )
        shows = bool(options.get("summary") or options.get("stream_reasoning"))
        reader = ReplyReader(plan, request.cancel, shows_reasoning=shows)
        return HttpAttempt(request, reader, config.limits)

    def succeed(self) -> None:
        self._recovery.commit()
        self.target.health.succeeded(self.options.get("model") or "")

    def delay_after(self, error: APIError) -> float | None:
        """Return the seconds to wait before another attempt here, or None to give up."""
        if self._recovery.may_cure(error, self.plan):
            self._prepare()
            return 0.0
        delay = delay_before_retry(error, self.retries, self.target.config.max_retries)
        self.retries += delay is not None
        return delay

    def _prepare(self) -> None:
        plan, notices = self._recovery.plan(), Notices()
        self._body = encode_body(plan.body, plan.prompt.options, notices)
        self.plan = plan if notices.is_empty else replace(plan, notices=(*plan.notices, *notices))
        self._announce(self.plan.notices)
