"""turnwire alone, at a usual size and at ten times that."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from benchmarks.arena import Arena
from benchmarks.contestants import TURNWIRE_FRESH
from benchmarks.results import Effort, Table, run_case
from benchmarks.script import ARGUMENT_BYTES, ENDPOINTS, Script
from benchmarks.suites.calls import cpu_per_call
from benchmarks.worker import Job

_SMALL, _LARGE = "a tenth", "full size"


def growth(arena: Arena, effort: Effort) -> list[Table]:
    items, deltas = effort.size(2000), effort.size(200_000)
    megabytes = deltas * ARGUMENT_BYTES / 1e6
    works = {
        f"{items:,} items": Script(items=items),
        f"{deltas:,} deltas": Script(deltas=deltas),
        f"{megabytes:g} MB of arguments": Script(kind="call", deltas=deltas),
    }
    cases = []
    for work, script in works.items():
        for endpoint, label in ENDPOINTS.items():
            job = Job(endpoint, script, is_streamed=not script.items, seconds=effort.seconds)
            jobs = {_SMALL: replace(job, script=_tenth(script)), _LARGE: job}
            samplers = {
                size: partial(cpu_per_call, arena, TURNWIRE_FRESH, sized, 1e3)
                for size, sized in jobs.items()
            }
            cases.append(run_case(f"{work}, {label}", None, effort.long_rounds, samplers))
    return [Table("Ten times the size", "ms", cases, (_LARGE, _SMALL))]


def _tenth(script: Script) -> Script:
    if script.items:
        return replace(script, items=script.items // 10)
    return replace(script, deltas=script.deltas // 10)
