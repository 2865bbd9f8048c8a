"""What a run asks of a driver.

A run is a generator of steps. A driver carries out each one, and sends back its value or throws
its exception in. It decides nothing, so the sync and the async driver cannot differ.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

from msgspec import Struct

from turnwire._client.call.call import Call
from turnwire._client.observer import LOG_ONLY, Observer
from turnwire._client.run.tool_run import ToolRun
from turnwire._vocabulary.cancel import CancelToken
from turnwire._vocabulary.events import Event
from turnwire._vocabulary.reply import Reply

T = TypeVar("T")


class CallModel(Struct, frozen=True):
    """Make the call. Its deltas reach the caller if it streams to them, but not its last events."""

    call: Call


class RunTools(Struct, frozen=True):
    """Start these, and return once any tool that was started has ended, or at a cancel."""

    runs: list[ToolRun]
    cancel: CancelToken | None


class StopTools(Struct, frozen=True):
    """Cancel the tools that are running, and wait for those that can be waited for."""


class Callback(Struct, frozen=True):
    """Call a user's function, which may be async, and send back its value."""

    function: Callable[[], object]
    cancel: CancelToken | None = None
    observer: Observer = LOG_ONLY
    must_end: bool = False
    """A cancel of the task does not break it off, and the next such one waits for it."""


class Emit(Struct, frozen=True):
    event: Event


Step: TypeAlias = CallModel | RunTools | StopTools | Callback | Emit
Steps: TypeAlias = Generator[Step, object, T]


class StreamClosed(BaseException):
    """Thrown in for `GeneratorExit`, after which a generator could take no more steps."""


def call_model(call: Call) -> Steps[Reply]:
    yield CallModel(call)
    assert call.reply is not None
    return call.reply


def keeping(steps: Steps[T], outcome: list[T]) -> Steps[None]:
    """A driver yields only events, so the value of its steps is handed over in a list."""
    outcome.append((yield from steps))


class Cursor:
    """A driver's place in a run: what it owes the run for the last step."""

    def __init__(self, steps: Steps[object]) -> None:
        self.value: object = None
        self.error: BaseException | None = None
        self._steps = steps

    def advance(self) -> Step | None:
        """Return the next step, or None at the end."""
        value, error = self.value, self.error
        self.value = self.error = None
        try:
            if error is None:
                return self._steps.send(value)
            return self._steps.throw(StreamClosed() if isinstance(error, GeneratorExit) else error)
        except (StopIteration, StreamClosed):
            return None
        finally:
            del error  # its traceback holds this frame

    def close(self) -> None:
        self._steps.close()
