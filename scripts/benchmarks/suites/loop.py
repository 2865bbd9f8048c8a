"""A long tool loop, over a WebSocket and resent over HTTP."""

from __future__ import annotations

import json
import sys
from contextlib import ExitStack
from itertools import pairwise
from statistics import median

from benchmarks import BenchmarkError
from benchmarks.arena import Arena
from benchmarks.results import Case, Effort, Goal, Table, interleaved

_VARIANTS = {
    "turnwire": "websocket",
    "turnwire over HTTP": "http",
    "openai": "openai",
    "websockets + json": "frames",
}
_EARLY = "its turn 2"


def loop(arena: Arena, effort: Effort) -> list[Table]:
    turns, level = effort.size(200), Goal(_EARLY, must=1.5, aim=1.1, at_most=True)
    whole = Case(f"{turns} turns", goal=Goal("openai", must=15, aim=30))
    time, size = Case("CPU time", goal=level), Case("Sent", goal=level)
    with ExitStack() as running:
        command = [sys.executable, "-m", "benchmarks.contestants.in_a_loop"]
        workers = {
            name: running.enter_context(arena.start(name, [*command, variant]))
            for name, variant in _VARIANTS.items()
        }
        for name in interleaved(effort.rounds, list(workers)):
            # One more turn gives the answer, which is not the same work.
            marks = json.loads(
                workers[name].ask(json.dumps([arena.mock_url("responses"), turns + 1]))
            )
            if len(marks) != turns + 2:
                raise BenchmarkError(f"{name} made {len(marks) - 1} of {turns + 1} calls")
            whole.add(name, (marks[-1][0] - marks[0][0]) * 1e3)
            if name == "turnwire":
                costs = [(end[0] - start[0]) * 1e6 for start, end in pairwise(marks[:-1])]
                time.add("turnwire", median(costs[-9:]))
                time.add(_EARLY, median(costs[1:10]))
                size.add("turnwire", marks[turns][1])
                size.add(_EARLY, marks[2][1])
    title = f"Turn {turns} over a WebSocket"
    return [
        Table("A tool loop over a WebSocket", "ms", [whole]),
        Table(title, "µs", [time]),
        Table(title, "bytes", [size]),
    ]
