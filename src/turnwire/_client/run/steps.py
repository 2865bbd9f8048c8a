"""The steps of a run that call the user's code: asking for approval, and running a tool."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from turnwire._endpoints.content import result_content
from turnwire._vocabulary.conversation import Conversation
from turnwire._vocabulary.errors import CallCancelledError, ConfigError, ConversionError, ToolError
from turnwire._vocabulary.events import ToolEnd
from turnwire._vocabulary.messages import ToolResult
from turnwire._vocabulary.parts import ToolCall

_INTERRUPTED = "This call was interrupted while it ran. It may or may not have taken effect."


class ToolRun:
    """One call on its way to a result, which enters the conversation the moment it exists."""

    def __init__(self, call: ToolCall, conversation: Conversation) -> None:
        self.call = call
        self.invoke: Callable[[], object] = lambda: None
        self.end: ToolEnd | None = None
        self._conversation = conversation

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.invoke)

    def fail(self, reason: str) -> None:
        self._record(ToolResult(self.call.id, reason, is_error=True))

    def succeed(self, value: object) -> None:
        try:
            result = ToolResult(self.call.id, value)
            result_content(result)  # one that no request can hold would end the conversation
            self._record(result)
        except ConversionError:
            self.fail("The tool ran, but its result could not be sent.")  # so it never runs again
            raise

    @contextmanager
    def running(self, has_begun: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """Turn what the tool raises into a result, where it may become one."""
        try:
            yield
        except ToolError as error:
            self.fail(str(error))
        except BaseException as error:
            # Any other exception's text may hold secrets, so its call stays unanswered.
            is_cancel = isinstance(error, CallCancelledError) or not isinstance(error, Exception)
            if is_cancel and self.end is None and has_begun():
                self.fail(_INTERRUPTED)
            raise

    def _record(self, result: ToolResult) -> None:
        self._conversation.add(result)
        self.end = ToolEnd(self.call, result)


class Approval:
    """A question for the user's `approve`, which a driver calls inside `asking`."""

    def __init__(self, job: ToolRun, approve: Callable[[ToolCall], object]) -> None:
        self.is_granted = False
        self._job = job
        self._approve = approve

    def ask(self) -> object:
        return self._approve(self._job.call)

    def answer(self, verdict: object) -> None:
        if verdict is False:
            self._job.fail("The user did not allow this call.")
        elif verdict is not None and verdict is not True:
            raise ConfigError(
                f"approve returned a {type(verdict).__name__}. Return True to run the call, "
                "False to deny it, or None to pause."
            )
        self.is_granted = verdict is True

    @contextmanager
    def asking(self) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            self._job.fail(str(error))
