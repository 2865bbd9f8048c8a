"""One call at a time, by every client, in all four ways."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import contestants as who
from benchmarks.arena import Arena
from benchmarks.contestants import Contestant
from benchmarks.results import Case, Effort, Goal, Table, run_case
from benchmarks.script import ENDPOINTS, Script
from benchmarks.worker import Job

_EVERYONE = (
    who.TURNWIRE,
    who.TURNWIRE_FRESH,
    who.OPENAI,
    who.OPENAI_RAW,
    who.OPENAI_AIOHTTP,
    who.PYDANTIC_AI,
    who.LITELLM,
    who.TURNWIRE_HTTPX,
    who.TURNWIRE_HTTPX_AIOHTTP,
    who.FLOOR,
)


def burst(arena: Arena, effort: Effort) -> list[Table]:
    script = Script(deltas=effort.size(1000))
    goal = Goal(who.OPENAI.name, must=4, aim=10)
    cases = _cases(arena, effort, script, goal, 1e6 / script.deltas)
    return [Table("A streamed delta", "µs", list(cases))]


def paced(arena: Arena, effort: Effort) -> list[Table]:
    script = Script(deltas=effort.size(300), gap_ms=2)
    goal = Goal(who.OPENAI.name, must=2, aim=1.5, floor=who.FLOOR.name)
    return [
        Table("A paced delta", "µs", list(_cases(arena, effort, script, goal, 1e6 / script.deltas)))
    ]


def history(arena: Arena, effort: Effort) -> list[Table]:
    script, peer = Script(items=effort.size(200)), who.OPENAI.name
    resent = list(_cases(arena, effort, script, Goal(peer, must=8, aim=15), 1e3))
    fresh = []
    for case in resent:
        ours = case.samples.pop(who.TURNWIRE_FRESH.name)
        fresh.append(
            replace(
                case,
                samples={"turnwire": ours, peer: case.samples[peer]},
                goal=Goal(peer, must=6, aim=8),
            )
        )
    return [
        Table(f"A {script.items}-item history, resent", "ms", resent),
        Table(f"A {script.items}-item history, first sent", "ms", fresh),
    ]


def cpu_per_call(arena: Arena, contestant: Contestant, job: Job, scale: float) -> float:
    cost = arena.measure(contestant, job)
    return cost.cpu_seconds / cost.calls * scale


def _cases(
    arena: Arena, effort: Effort, script: Script, goal: Goal, scale: float
) -> Iterator[Case]:
    for endpoint, label in ENDPOINTS.items():
        for is_async in (False, True):
            job = Job(endpoint, script, is_async, not script.items, effort.seconds)
            samplers = {
                contestant.name: partial(cpu_per_call, arena, contestant, job, scale)
                for contestant in _EVERYONE
                if _takes_part(arena, contestant, job)
            }
            yield run_case(
                f"{label}, {'async' if is_async else 'sync'}", goal, effort.rounds, samplers
            )


def _takes_part(arena: Arena, contestant: Contestant, job: Job) -> bool:
    if contestant is who.LITELLM:
        return arena.litellm_python is not None
    if contestant is who.TURNWIRE_FRESH:
        return not job.is_streamed
    if contestant is who.OPENAI_RAW:
        return job.is_streamed
    return job.is_async or not contestant.is_async_only
