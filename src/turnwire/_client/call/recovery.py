"""Sending a request again without what the server refused."""

from __future__ import annotations

from dataclasses import replace

from turnwire._client.call.call_input import CallInput
from turnwire._client.config import ClientConfig
from turnwire._client.plan import Plan, make_plan
from turnwire._endpoints.history.replay import fingerprint
from turnwire._endpoints.notices import Notices
from turnwire._vocabulary.errors import APIError
from turnwire._vocabulary.options import Options


class Recovery:
    """Makes the plans of one call to one server."""

    def __init__(
        self, config: ClientConfig, question: CallInput, options: Options, *, stream: bool
    ) -> None:
        self._config = config
        self._question = question
        self._options = options
        self._stream = stream
        self._notices = Notices()

    def plan(self) -> Plan:
        plan = make_plan(self._config, self._question, self._options, stream=self._stream)
        if self._notices.is_empty:
            return plan
        return replace(plan, notices=(*self._notices, *plan.notices))

    def may_cure(self, error: APIError, plan: Plan) -> bool:
        """Whether the next `plan` differs in a way that may pass. This is not a retry."""
        from turnwire._transport.failures.classification import refuses_reasoning

        if not self._notices.is_empty or not refuses_reasoning(error):
            return False
        for part in plan.replayed():
            self._config.refused.add(fingerprint(part))
            self._notices.add(
                "reasoning_refused",
                "The request was sent again without its earlier reasoning",
                "the server refused that reasoning",
                "This happens when the key, account or region changes. There is nothing to do.",
            )
        return not self._notices.is_empty

    def commit(self) -> None:
        """Hear that the last plan succeeded."""
