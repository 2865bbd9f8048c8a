"""Strict reading of a request, which names the field that is wrong as OpenAI does.

The `accept` types cannot show what many rules are about: a null, or a field too many.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NoReturn

from turnwire.testing._steps import Reject


class RejectedError(Exception):
    """Ends the handling of a request with an HTTP error."""

    def __init__(
        self, message: str, *, status: int = 400, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.step = Reject(status, message, code=code, param=param)


@dataclass(frozen=True, slots=True)
class Field:
    """A JSON value and its place in the request. An absent one has the value None."""

    value: object
    path: str = ""

    def __getitem__(self, name: str) -> Field:
        value = None if self.value is None else self._object().get(name)
        return Field(value, f"{self.path}.{name}" if self.path else name)

    def __iter__(self) -> Iterator[Field]:
        if self.value is None:
            return iter(())
        if not isinstance(self.value, list):
            self.reject_type("an array")
        return (Field(value, f"{self.path}[{index}]") for index, value in enumerate(self.value))

    @property
    def given(self) -> bool:
        return self.value is not None

    def names(self) -> Collection[str]:
        return self._object().keys()

    def required(self) -> Field:
        if self.value is None:
            self.reject(f"Missing required parameter: '{self.path}'.", "missing_required_parameter")
        return self

    def text(self) -> str:
        if not isinstance(self.required().value, str):
            self.reject_type("a string")
        return str(self.value)

    def optional_text(self) -> str | None:
        return self.text() if self.given else None

    def flag(self, default: bool = False) -> bool:
        if self.given and not isinstance(self.value, bool):
            self.reject_type("a boolean")
        return bool(self.value) if self.given else default

    def one_of(self, values: Collection[str]) -> str:
        if (value := self.text()) not in values:
            supported = ", ".join(map(repr, values))
            self.reject(
                f"Invalid value: {value!r}. Supported values are: {supported}.", "invalid_value"
            )
        return value

    def check_names(self, known: Collection[str]) -> None:
        for name in self.names():
            if name not in known:
                self[name].reject_unknown()

    def check_not_empty(self) -> None:
        if self.value in ("", []):
            kind = "string" if self.value == "" else "array"
            self.reject(
                f"Invalid '{self.path}': empty {kind}. Expected a minimum length of 1.",
                f"empty_{kind}",
            )

    def check_minimum(self, minimum: int) -> None:
        if self.value is None:
            return
        if not isinstance(self.value, int) or isinstance(self.value, bool):
            self.reject_type("an integer")
        if self.value < minimum:
            self.reject(
                f"Invalid '{self.path}': integer below minimum value. "
                f"Expected a value >= {minimum}, but got {self.value} instead.",
                "integer_below_min_value",
            )

    def identifier(self, longest: int) -> str:
        self.check_not_empty()
        if len(value := self.text()) > longest:
            self.reject(
                f"Invalid '{self.path}': string too long. Expected a string with maximum length "
                f"{longest}, but got a string with length {len(value)} instead.",
                "string_above_max_length",
            )
        return value

    def reject(self, message: str, code: str | None = None) -> NoReturn:
        raise RejectedError(message, code=code, param=self.path or None)

    def reject_type(self, expected: str) -> NoReturn:
        self.reject(f"Invalid type for '{self.path}': expected {expected}.", "invalid_type")

    def reject_unknown(self) -> NoReturn:
        self.reject(f"Unknown parameter: '{self.path}'.", "unknown_parameter")

    def _object(self) -> dict[str, object]:
        if not isinstance(self.value, dict):
            self.reject_type("an object")
        return self.value
