"""Turns a step into the HTTP answer that acts it out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import assert_never

from turnwire.testing._delivery import Delivery
from turnwire.testing._output import Json, Output, encode, error_object
from turnwire.testing._steps import (
    Call,
    Cut,
    Drop,
    Fail,
    RawResponse,
    Reject,
    Stall,
    Step,
    Turn,
    as_turn,
)

_JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream; charset=utf-8"}


def stage(step: Step, write: Callable[[Turn], Output], *, streamed: bool, pace: float) -> Delivery:
    def start(output: Output, after: int | None) -> Delivery:
        if not streamed:
            body = encode(output.body())
            return Delivery(200, _JSON, [body[: len(body) // 2]])
        events = output.events()
        frames = events.frames[: events.opening if after is None else after]
        return Delivery(200, EVENTS, frames, pace=pace)

    match step:
        case str() | Call() | Turn():
            output = write(as_turn(step))
            if streamed:
                return Delivery(200, EVENTS, output.events().frames, pace=pace)
            return whole(200, output.body())
        case Reject():
            return stage_rejection(step)
        case Fail():
            output = write(as_turn(step.turn))
            if not streamed:
                return whole(200, output.failed_body(step))
            begun = start(output, step.after)
            failure = output.failed_frame(step, len(begun.chunks))
            return replace(begun, chunks=[*begun.chunks, failure])
        case Cut():
            begun = start(write(as_turn(step.turn)), step.after)
            return replace(begun, ending="drop" if step.drop else "end")
        case Stall():
            if step.turn is None:
                return Delivery(None, ending="stall")
            begun = start(write(as_turn(step.turn)), step.after)
            if not streamed:
                # Blank lines are harmless only before the JSON.
                begun = replace(begun, chunks=())
            filler = b": keep-alive\n\n" if streamed else b"\n"
            return replace(begun, ending="stall", keep_alive=step.keep_alive, filler=filler)
        case Drop():
            return Delivery(None, ending="drop")
        case RawResponse():
            return _raw(step, EVENTS if streamed and step.status == 200 else _JSON, pace)
        case _:
            assert_never(step)


def stage_rejection(step: Reject) -> Delivery:
    kind = step.type or ("server_error" if step.status >= 500 else "invalid_request_error")
    delivery = whole(step.status, error_object(step.message, kind, step.code, step.param))
    return replace(delivery, headers={**delivery.headers, **_lower(step.headers)})


def whole(status: int, value: Json) -> Delivery:
    body = encode(value)
    return Delivery(status, {**_JSON, "content-length": str(len(body))}, [body])


def _raw(step: RawResponse, default_headers: Mapping[str, str], pace: float) -> Delivery:
    body = step.body.encode() if isinstance(step.body, str) else step.body
    size = step.chunk_size or len(body) or 1
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    headers = {**default_headers, **_lower(step.headers)}
    headers.pop("transfer-encoding", None)
    if step.chunk_size is None:
        headers.setdefault("content-length", str(len(body)))
    # A length that is not the body's leaves the connection unfit for another request.
    fits = headers.get("content-length") in (None, str(len(body)))
    return Delivery(step.status, headers, chunks, ending="end" if fits else "drop", pace=pace)


def _lower(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items()}
