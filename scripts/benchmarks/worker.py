"""One contestant's process. It reads a job from each line of stdin, and prints what that cost."""

from __future__ import annotations

import asyncio
import gc
import json
import sys
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from time import monotonic, process_time
from typing import cast

from benchmarks import BenchmarkError
from benchmarks.contestants import Async, Blocking, Entry, Heard, Setting
from benchmarks.script import Endpoint, Script

WAVES = 2


@dataclass(frozen=True)
class Job:
    """The same call, again and again until `seconds` have passed. A crowd comes in `WAVES`."""

    endpoint: Endpoint
    script: Script
    is_async: bool = False
    is_streamed: bool = True
    seconds: float = 0.0


@dataclass
class Cost:
    cpu_seconds: float = 0.0
    calls: int = 0
    wave_seconds: list[float] = field(default_factory=list)


def check_answer(heard: Heard | str, pieces: list[str]) -> None:
    """Refuse a result unless it is the whole answer, and a stream unless it had every delta."""
    final = heard if isinstance(heard, str) else heard.final
    if final != "".join(pieces):
        raise BenchmarkError(f"the reply is not the mock's: {final[:80]!r}")
    if isinstance(heard, Heard) and (deltas := list(filter(None, heard.deltas))) != pieces:
        raise BenchmarkError(f"the {len(deltas)} deltas are not the mock's {len(pieces)}")


def measure_blocking(client: Blocking, job: Job) -> Cost:
    def call(script: Script) -> Heard | str:
        return client.stream(script.prompt) if job.is_streamed else client.send()

    call(_warm_up(job.script))
    cost, pieces, until = _begin(job)
    while not cost.calls or monotonic() < until:
        started = process_time()
        heard = call(job.script)
        cost.cpu_seconds += process_time() - started
        cost.calls += 1
        check_answer(heard, pieces)
    client.close()
    return cost


async def measure_async(client: Async, job: Job) -> Cost:
    async def call(script: Script) -> Heard | str:
        return await (client.stream(script.prompt) if job.is_streamed else client.send())

    await call(_warm_up(job.script))
    cost, pieces, until = _begin(job)
    crowd = job.script.crowd
    while cost.calls < (1 if crowd == 1 else crowd * WAVES) or monotonic() < until:
        began, started = monotonic(), process_time()
        if crowd == 1:
            answers = [await call(job.script)]
        else:
            answers = await asyncio.gather(*(call(job.script) for _ in range(crowd)))
            cost.wave_seconds.append(monotonic() - began)
        cost.cpu_seconds += process_time() - started
        cost.calls += crowd
        for heard in answers:
            check_answer(heard, pieces)
    await client.close()
    return cost


def _warm_up(script: Script) -> Script:
    """Return a short answer, which opens the connection and loads what is imported late."""
    return Script(kind=script.kind, deltas=30)


def _begin(job: Job) -> tuple[Cost, list[str], float]:
    pieces = job.script.pieces()
    gc.collect()  # so that no job pays for the garbage of the one before
    return Cost(), pieces, monotonic() + job.seconds


def main(module: str, variant: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # a contestant may print
    entry = cast(Entry, import_module(f"benchmarks.contestants.{module}"))

    async def run_async(setting: Setting, job: Job) -> Cost:
        return await measure_async(entry.AsyncContestant(setting), job)

    with asyncio.Runner() as runner:
        for line in sys.stdin:
            url, fields = json.loads(line)
            job = replace(Job(**fields), script=Script(**fields["script"]))
            setting = Setting(url, job.endpoint, job.script, variant)
            if job.is_async:
                cost = runner.run(run_async(setting, job))
            else:
                cost = measure_blocking(entry.BlockingContestant(setting), job)
            print(json.dumps(asdict(cost)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
