"""What both endpoints' writers share."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from turnwire.testing._field import Field, RejectedError
from turnwire.testing._steps import Call, Fail, Turn
from turnwire_schemas.chat.emit import ErrorResponse

Json: TypeAlias = Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Events:
    """A whole stream, framed."""

    frames: Sequence[bytes]
    opening: int
    """How many frames lead up to and include the first piece of the answer."""


class Output(Protocol):
    """One turn, in each form that an endpoint can send it."""

    def body(self) -> Json: ...

    def events(self) -> Events: ...

    def failed_body(self, fail: Fail) -> Json: ...

    def failed_frame(self, fail: Fail, sent: int) -> bytes: ...


class Endpoint(Protocol):
    def check(self, request: Field) -> None:
        """Raise `RejectedError` if OpenAI would refuse the request."""

    def write(self, request: Field, turn: Turn) -> Output: ...


def script_error(message: str) -> RejectedError:
    """Blame the script, with a status that no client retries."""
    return RejectedError(f"FakeServer: {message}", code="fake_server_script")


def error_object(
    message: str, type: str, code: str | None, param: str | None = None
) -> ErrorResponse:
    return {"error": {"message": message, "type": type, "param": param, "code": code}}


def failure_object(fail: Fail) -> Json:
    return error_object(fail.message, "server_error", fail.code)


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def call_id_of(call: Call) -> str:
    return new_id("call_") if call.id is None else call.id


def arguments_of(call: Call) -> str:
    if isinstance(call.arguments, str):
        return call.arguments
    return json.dumps(dict(call.arguments), ensure_ascii=False)


def pieces(text: str) -> list[str]:
    """Split text into deltas of about a word."""
    return re.findall(r"\s*\S{1,16}|\s+", text)


def encode(value: Json) -> bytes:
    # A scripted lone surrogate comes out as its JSON escape.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")
