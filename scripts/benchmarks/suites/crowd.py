"""Many streams at once on one async client, and then as many again."""

from __future__ import annotations

from benchmarks import contestants as who
from benchmarks.arena import Arena
from benchmarks.results import Case, Effort, Goal, Table, interleaved
from benchmarks.script import Script
from benchmarks.worker import WAVES, Job

_EVERYONE = (
    who.TURNWIRE,
    who.OPENAI,
    who.OPENAI_AIOHTTP,
    who.TURNWIRE_HTTPX,
    who.TURNWIRE_HTTPX_AIOHTTP,
    who.FLOOR,
)


def crowd(arena: Arena, effort: Effort) -> list[Table]:
    script = Script(deltas=20, gap_ms=20, crowd=effort.size(1000))
    cpu = Case("CPU, both waves", goal=Goal(who.OPENAI.name, must=3, aim=8))
    waves = [Case(f"Wave {number + 1}, by the clock") for number in range(WAVES)]
    for contestant in interleaved(effort.long_rounds, _EVERYONE):
        cost = arena.measure(contestant, Job("responses", script, is_async=True))
        cpu.add(contestant.name, cost.cpu_seconds)
        for wave, seconds in zip(waves, cost.wave_seconds, strict=True):
            wave.add(contestant.name, seconds)
    return [Table(f"{script.crowd:,} streams at once", "s", [cpu, *waves])]
