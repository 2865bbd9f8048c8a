"""Measurements, and the ratios that are made of them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Effort:
    """How much to measure. A quick run has a tenth of the size, and its figures mean little."""

    rounds: int
    is_quick: bool = False

    def size(self, full: int) -> int:
        return full // 10 if self.is_quick else full

    @property
    def seconds(self) -> float:
        """How long to repeat a short call for one sample."""
        return 0.0 if self.is_quick else 0.15

    @property
    def long_rounds(self) -> int:
        """The rounds for work that takes a peer many seconds."""
        return min(self.rounds, 3)


@dataclass(frozen=True)
class Goal:
    """How many times less than `peer` turnwire should take.

    With a `floor`, the aim is instead to take at most that many times what the floor takes.
    With `at_most`, both are how many times the peer's cost turnwire may take.
    """

    peer: str
    must: float
    aim: float
    floor: str | None = None
    at_most: bool = False


@dataclass
class Case:
    """One piece of work. Each contestant has a sample for each round, in the same order."""

    name: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    goal: Goal | None = None

    def add(self, contestant: str, sample: float) -> None:
        self.samples.setdefault(contestant, []).append(sample)

    def value(self, contestant: str) -> float:
        return median(self.samples[contestant])

    def ratios(self, above: str, below: str = "turnwire") -> list[float]:
        """Divide round by round, so that a slow spell of the machine hits both sides."""
        return [a / b for a, b in zip(self.samples[above], self.samples[below], strict=True)]


@dataclass(frozen=True)
class Table:
    """Cases in one unit. `quotient` names two samples whose ratio gets a line of its own."""

    title: str
    unit: str
    cases: Sequence[Case]
    quotient: tuple[str, str] | None = None
    is_repeat: bool = False
    """It holds another table's figures to a second goal."""


def interleaved(rounds: int, contestants: Sequence[T]) -> Iterator[T]:
    """Yield everyone once for each round. Another one goes first each time."""
    for number in range(rounds):
        first = number % len(contestants)
        yield from [*contestants[first:], *contestants[:first]]


def run_case(
    name: str, goal: Goal | None, rounds: int, samplers: Mapping[str, Callable[[], float]]
) -> Case:
    print(f"  {name}", file=sys.stderr)
    case = Case(name, goal=goal)
    for contestant in interleaved(rounds, list(samplers)):
        case.add(contestant, samplers[contestant]())
    return case
