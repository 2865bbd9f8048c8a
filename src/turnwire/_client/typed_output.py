"""Asking for a typed value, in one call or at the end of a run."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

from turnwire._client.call import Call
from turnwire._client.plan import Input, Question, ask
from turnwire._client.setup import Setup
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.reply import Reply
from turnwire._vocabulary.result import Result

if TYPE_CHECKING:
    from turnwire._vocabulary.output import OutputType

T = TypeVar("T")


class Parse(Generic[T]):
    """One call for a typed value."""

    def __init__(self, setup: Setup, input: Input, output: type[T], options: Options) -> None:
        self._output = load_output_type(output)
        question = with_output(ask(setup, input, options), self._output)
        self.call = Call(setup, question, is_watched=False)

    def result(self, reply: Reply) -> Result[T]:
        value = (self._output.read(reply),)
        return Result(
            reply=reply, usage=reply.usage, notices=reply.notices, pending=[], _value=value
        )


def load_output_type(output: type[T]) -> OutputType[T]:
    from turnwire._vocabulary.output import output_type

    return output_type(output)


def with_output(question: Question, output: OutputType[T] | None) -> Question:
    if output is None:
        return question
    options: Options = {**question.options, "output_schema": output.schema}
    return replace(question, options=options, not_strict_because=output.not_strict_because)
