"""Asking for a typed value, in one call or at the end of a run."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

from turnwire._client.call.call import Call
from turnwire._client.config import ClientConfig
from turnwire._client.plan import CallInput, Input, ask
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.reply import Reply
from turnwire._vocabulary.result import Result

if TYPE_CHECKING:
    from turnwire._vocabulary.schema.output import OutputType

T = TypeVar("T")


class Parse(Generic[T]):
    """One call for a typed value."""

    def __init__(
        self, config: ClientConfig, input: Input, output: type[T], options: Options
    ) -> None:
        self._output = load_output_type(output)
        question = with_output(ask(config, input, options), self._output)
        self.call = Call(config, question, streams_to_caller=False)

    def result(self, reply: Reply) -> Result[T]:
        value = (self._output.read(reply),)
        return Result(
            reply=reply, usage=reply.usage, notices=reply.notices, pending=[], _value=value
        )


def load_output_type(output: type[T]) -> OutputType[T]:
    from turnwire._vocabulary.schema.output import output_type

    return output_type(output)


def with_output(question: CallInput, output: OutputType[T] | None) -> CallInput:
    if output is None:
        return question
    options: Options = {**question.options, "output_schema": output.schema}
    return replace(question, options=options, not_strict_because=output.not_strict_because)
