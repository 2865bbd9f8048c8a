"""The tool loop, with no I/O: it yields the steps that a driver carries out."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Generic, TypeAlias, TypeVar, cast

from turnwire._client.call.call import Call
from turnwire._client.config import ClientConfig
from turnwire._client.plan import CallInput, ask, explain
from turnwire._client.run.open_calls import open_calls, why_unfinished
from turnwire._client.run.steps import Approval, ToolRun
from turnwire._client.run.typed_output import load_output_type, with_output
from turnwire._vocabulary.cancel import raise_if_cancelled
from turnwire._vocabulary.conversation import Conversation
from turnwire._vocabulary.errors import ConfigError, MaxTurnsError, ToolArgumentsError
from turnwire._vocabulary.events import ToolEnd
from turnwire._vocabulary.messages import (
    AssistantMessage,
    StopReason,
    ToolResult,
)
from turnwire._vocabulary.notices import Notice
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.parts import OpaqueItem, ToolCall
from turnwire._vocabulary.reply import Reply, Usage
from turnwire._vocabulary.result import Result
from turnwire._vocabulary.tools import Tool, ToolSpec, bind_call

T = TypeVar("T")

DEFAULT_MAX_TURNS = 20

Step: TypeAlias = Call | Approval | list[ToolRun] | ToolEnd
"""A model call, a question to the user, tools that may run at once, or an event to pass on."""


class ToolLoop(Generic[T]):
    def __init__(
        self,
        config: ClientConfig,
        conversation: Conversation | str,
        options: Options,
        output: type[T] | None,
        max_turns: int,
        approve: Callable[[ToolCall], object] | None,
    ) -> None:
        if isinstance(conversation, str):
            conversation = Conversation([conversation])
        if not isinstance(conversation, Conversation):
            raise ConfigError("A run appends to its history, so pass Conversation(messages).")
        if not isinstance(max_turns, int) or max_turns < 1:
            raise ConfigError(f"max_turns must be at least 1, not {max_turns!r}.")
        self.result: Result[T] | None = None
        self.failure: Exception | None = None
        self._config = config
        self._conversation = conversation
        self._options = options
        self._output = None if output is None else load_output_type(output)
        self._max_turns = max_turns
        self._approve = approve
        merged = ask(config, (), options).options
        self.cancel = merged.get("cancel")
        specs = (entry for entry in merged.get("tools") or () if isinstance(entry, ToolSpec))
        self._tools = {(spec.namespace, spec.name): spec for spec in specs}
        self._reply: Reply | None = None
        self._usage = Usage()
        self._notices: dict[Notice, None] = {}

    def steps(self, *, streams_to_caller: bool) -> Iterator[Step]:
        turns = 0
        while True:
            raise_if_cancelled(self.cancel)
            pending = yield from self._answer_calls()
            if pending or (self._reply is not None and _is_final(self._reply)):
                return self._finish(pending)
            raise_if_cancelled(self.cancel)
            if turns == self._max_turns:
                raise MaxTurnsError(
                    f"The model still wants tools after {turns} turns. Raise max_turns, or run "
                    "the conversation again to carry on.",
                    usage=self._usage,
                )
            turns += 1
            yield Call(
                self._config,
                self._question(),
                streams_to_caller=streams_to_caller,
                on_reply=self._add_reply,
            )

    def _question(self) -> CallInput:
        question = ask(self._config, self._conversation, self._options)
        has_answered = question.messages and isinstance(question.messages[-1], ToolResult)
        if has_answered and question.options.get("tool_choice") not in ("auto", "none"):
            question.options.pop("tool_choice", None)  # or the model could never stop
        return with_output(question, self._output)

    def _add_reply(self, reply: Reply) -> None:
        self._conversation.add(reply)
        self._reply = reply
        self._usage += reply.usage
        self._notices.update(dict.fromkeys(reply.notices))

    def _answer_calls(self) -> Generator[Step, None, list[ToolCall | OpaqueItem]]:
        """Answer the last reply's open calls, and return what must wait for the caller."""
        last = open_calls(self._conversation)
        paused: list[ToolCall] = []
        paused_ids: set[str] = set()
        batch: dict[str, ToolRun] = {}
        for call in last.calls:
            # Results find their calls by id and then by order, so equal ids must take turns.
            if call.id in batch:
                yield list(batch.values())
                batch = {}
            job = ToolRun(call, self._conversation)
            if call.id not in paused_ids and (yield from self._clear(job, last.message)):
                batch[call.id] = job
                continue
            if job.end is None and last.has_moved_on:
                job.fail("This call was not run: the user went on without allowing it.")
            if job.end is not None:
                yield job.end
            else:
                paused.append(call)
                paused_ids.add(call.id)
        if batch:
            yield list(batch.values())
        return [*paused, *([] if last.has_moved_on else last.items)]

    def _clear(self, job: ToolRun, message: AssistantMessage) -> Generator[Step, None, bool]:
        """Return whether a job may run. If not, it has failed or it waits."""
        call = job.call
        spec = self._tools.get((call.namespace, call.name)) or self._only_tool_named(call)
        if reason := why_unfinished(call, message):
            job.fail(reason)
        elif spec is None:
            names = ", ".join(name for _, name in self._tools) or "none"
            job.fail(f"There is no tool called {call.name!r}. The tools are: {names}.")
        elif isinstance(spec, Tool):
            try:
                job.invoke = bind_call(spec, call)
            except ToolArgumentsError as error:
                job.fail(str(error))
                return False
            if self._approve is None:
                return not spec.needs_approval
            raise_if_cancelled(self.cancel)
            yield (approval := Approval(job, self._approve))
            return approval.is_granted
        return False

    def _only_tool_named(self, call: ToolCall) -> ToolSpec | None:
        """Models sometimes leave a namespace out, and some servers add one."""
        specs = [spec for spec in self._tools.values() if spec.name == call.name]
        return specs[0] if len(specs) == 1 and not (call.namespace and specs[0].namespace) else None

    def _finish(self, pending: list[ToolCall | OpaqueItem]) -> None:
        reply = self._reply
        if reply is None:  # it paused again before any model call
            question = self._question()
            reply = Reply(
                message=open_calls(self._conversation).message,
                endpoint=explain(self._config, question, stream=False).endpoint,
                model=question.options.get("model") or "",
            )
        if pending:
            value: tuple[T, ...] = ()
        else:
            value = (self._output.read(reply) if self._output else cast("T", reply.text),)
        self.result = Result(
            reply=reply,
            usage=self._usage,
            notices=tuple(self._notices),
            pending=pending,
            _value=value,
        )


def _is_final(reply: Reply) -> bool:
    return not reply.tool_calls or reply.stop_reason is StopReason.REFUSAL
