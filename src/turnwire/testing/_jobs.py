"""The fake's background jobs. One is done at once, but says so only when asked again."""

from __future__ import annotations

from urllib.parse import parse_qsl

from turnwire.testing._delivery import Delivery
from turnwire.testing._field import RejectedError
from turnwire.testing._output import Events, Json, Output
from turnwire.testing._staging import EVENTS, whole
from turnwire.testing._steps import Fail


class Jobs:
    def __init__(self) -> None:
        self._outputs: dict[str, Output] = {}
        self._cancelled: set[str] = set()

    def submit(self, output: Output) -> Output:
        self._outputs[str(output.body()["id"])] = output
        return _Queued(output)

    def answer(self, id: str, query: str, *, cancels: bool, pace: float) -> Delivery:
        if id not in self._outputs:
            raise RejectedError(f"No background response with id '{id}' was found.", status=404)
        output, asked = self._outputs[id], dict(parse_qsl(query))
        if "include" in query:
            raise RejectedError("Encrypted content cannot be requested for a stored response.")
        if cancels:
            self._cancelled.add(id)
        if id in self._cancelled:
            return whole(200, {**output.body(), "status": "cancelled", "output": []})
        if asked.get("stream") != "true":
            return whole(200, output.body())
        frames = output.events().frames[int(asked.get("starting_after", -1)) + 1 :]
        return Delivery(200, EVENTS, frames, pace=pace)


class _Queued:
    def __init__(self, output: Output) -> None:
        self._output = output

    def body(self) -> Json:
        return {**self._output.body(), "status": "queued", "output": [], "usage": None}

    def events(self) -> Events:
        return self._output.events()

    def failed_body(self, fail: Fail) -> Json:
        return self._output.failed_body(fail)

    def failed_frame(self, fail: Fail, sent: int) -> bytes:
        return self._output.failed_frame(fail, sent)
