"""The server without its I/O: a request goes in, is checked and recorded, and a step comes out."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from turnwire.testing._delivery import Delivery
from turnwire.testing._field import Field, RejectedError
from turnwire.testing._output import Endpoint, Output, new_id, script_error
from turnwire.testing._staging import stage, stage_rejection
from turnwire.testing._steps import Step, Turn

_ROUTES: dict[str, Literal["responses", "chat"]] = {
    "/responses": "responses",
    "/responses/compact": "responses",
    "/chat/completions": "chat",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedRequest:
    """A request as the fake server received it."""

    endpoint: Literal["responses", "chat"] | None
    """None if the path is neither endpoint's."""
    path: str
    """With its query, if there was one."""
    headers: Mapping[str, str] = field(repr=False)
    """With lower-case names."""
    body: Mapping[str, Any]
    """The parsed JSON. Empty if the body was not a JSON object."""
    status: int | None = None
    """The status that it got. None if it got no headers, or is still being answered."""


class Script:
    def __init__(
        self,
        endpoints: Mapping[str, Endpoint],
        rules: Iterable[Callable[[Field], None]],
        *,
        respond: Callable[[RecordedRequest], Step] | None,
        api_key: str | None,
        strict: bool,
        pace: float,
        window: int | None,
    ) -> None:
        self._endpoints = endpoints
        self._rules = rules
        self._respond = respond
        self._api_key = api_key
        self._strict = strict
        self._pace = pace
        self._window = window
        self._steps: deque[Step] = deque()
        self.changed = threading.Condition()
        self.requests: list[RecordedRequest] = []
        self.hangups = 0
        self.closed = False
        self.crash: BaseException | None = None

    def add(self, steps: Iterable[Step]) -> None:
        self._steps.extend([_checked(step) for step in steps])

    def note_hangup(self) -> None:
        with self.changed:
            if not self.closed:
                self.hangups += 1
                self.changed.notify_all()

    def answer(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Delivery:
        route = path.partition("?")[0]
        name = next((name for suffix, name in _ROUTES.items() if route.endswith(suffix)), None)
        parsed = _parse(body)
        request = RecordedRequest(endpoint=name, path=path, headers=headers, body=parsed or {})
        index = None
        try:
            self._authorise(headers)
            if method != "POST" or name is None or name not in self._endpoints:
                raise RejectedError(f"Invalid URL ({method} {route})", status=404)
            if parsed is None:
                raise RejectedError("We could not parse the JSON body of your request.")
            endpoint = self._endpoints["compact" if route.endswith("/compact") else name]
            fields = Field(parsed)
            streamed = fields["stream"].flag()
            if self._strict:
                endpoint.check(fields)
                for rule in self._rules:
                    rule(fields)
            size = self._measure(parsed)
            # Together, so that concurrent requests are listed in the order of their steps.
            with self.changed:
                index = self._record(request)
                step = self._steps.popleft() if self._steps else None
            if step is None:
                step = self._improvise(request)

            def write(turn: Turn) -> Output:
                return endpoint.write(fields, replace(turn, input_tokens=size) if size else turn)

            delivery = stage(step, write, streamed=streamed, pace=self._pace)
        except RejectedError as error:
            delivery = stage_rejection(error.step)
        except BaseException as error:  # `pytest.fail` in `respond` raises no `Exception`
            self.crash = self.crash or error
            delivery = stage_rejection(script_error(f"the script raised {error!r}").step)
        with self.changed:
            index = self._record(request) if index is None else index
            self.requests[index] = replace(request, status=delivery.status)
        return replace(delivery, headers={"x-request-id": new_id("req_"), **delivery.headers})

    def _authorise(self, headers: Mapping[str, str]) -> None:
        if self._api_key is None or headers.get("api-key") == self._api_key:
            return
        if headers.get("authorization") != f"Bearer {self._api_key}":
            raise RejectedError("Incorrect API key provided.", status=401, code="invalid_api_key")

    def _measure(self, body: Mapping[str, object]) -> int | None:
        if self._window is None:
            return None
        prompt = [body.get(name) for name in ("instructions", "input", "messages", "tools")]
        if (size := len(json.dumps(prompt, ensure_ascii=False)) // 4) > self._window:
            message = (
                f"The input has {size} tokens, and exceeds the context window of {self._window}."
            )
            raise RejectedError(message, code="context_length_exceeded")
        return size

    def _record(self, request: RecordedRequest) -> int:
        self.requests.append(request)
        self.changed.notify_all()
        return len(self.requests) - 1

    def _improvise(self, request: RecordedRequest) -> Step:
        if self._respond is None:
            raise script_error("the script has run out. Add a step, or pass `respond=`.")
        return _checked(self._respond(request))


def _checked(step: Step) -> Step:
    if not isinstance(step, Step):
        raise TypeError(f"A step is a string, a Turn, a Call or a fault, not {step!r}.")
    return step


def _parse(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body.decode(), parse_constant=int)  # `int` refuses NaN and Infinity
        json.dumps(value, ensure_ascii=False).encode()  # and this, a lone surrogate
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
