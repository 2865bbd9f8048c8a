"""A gateway that serves Responses from a Chat upstream."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks.arena import Arena
from benchmarks.gateway_client import call
from benchmarks.gateways import Gateway, contenders, piping, serving
from benchmarks.results import Case, Effort, Goal, Table, interleaved, run_case
from benchmarks.script import Script

_PER_REQUEST = Goal("LiteLLM", must=10, aim=25)
_PER_DELTA = Goal("LiteLLM", must=15, aim=50)
_ONE_DELTA = Script(deltas=1)
_SMALL = Goal("switchyard", must=1.5, aim=1, at_most=True)
_LARGE = Goal("switchyard", must=1.3, aim=1, at_most=True)


def throughput(arena: Arena, effort: Effort) -> list[Table]:
    with ExitStack() as running:
        gateways = {
            name: running.enter_context(serving(arena, name))
            for name in (*contenders(arena), *arena.compiled_pythons)
        }
        gateways["a pipe that parses nothing"] = running.enter_context(piping(arena))
        for gateway in gateways.values():
            for is_streamed in (False, True):
                call(gateway, Script(), times=effort.size(30), is_streamed=is_streamed)

        requests = []
        for title, is_streamed in (("Blocking", False), ("Streamed", True)):
            sample = partial(_per_request, times=effort.size(100), is_streamed=is_streamed)
            samplers = {name: partial(sample, gateway) for name, gateway in gateways.items()}
            samplers["turnwire, storing"] = partial(sample, gateways["turnwire"], stores=True)
            requests.append(run_case(title, _PER_REQUEST, effort.rounds, samplers))
        tables = [Table("A request through the gateway", "ms", requests)]

        script = Script(deltas=effort.size(1000))
        samplers = {name: partial(_per_delta, each, script) for name, each in gateways.items()}
        burst = run_case(f"{script.deltas:,} deltas", _PER_DELTA, effort.rounds, samplers)
        script = Script(deltas=effort.size(300), gap_ms=2)
        samplers = {name: partial(_per_delta, each, script) for name, each in gateways.items()}
        paced = run_case(f"{script.deltas:,} deltas", _LARGE, effort.rounds, samplers)
        script = Script(deltas=1, items=effort.size(200))
        sample = partial(_per_request, times=effort.size(20), is_streamed=False, script=script)
        samplers = {name: partial(sample, each) for name, each in gateways.items()}
        history = run_case(f"{script.items} items", _LARGE, effort.rounds, samplers)
    again = [replace(case, goal=_SMALL) for case in requests]
    return [
        *tables,
        Table("A request through the gateway", "ms", again, is_repeat=True),
        Table("A delta through the gateway", "µs", [burst]),
        Table("A paced delta through the gateway", "µs", [paced]),
        Table("A history through the gateway", "ms", [history]),
    ]


def start(arena: Arena, effort: Effort) -> list[Table]:
    cpu = Case("CPU until healthy", goal=Goal("LiteLLM", must=10, aim=20))
    memory = Case("Resident after one request", goal=Goal("LiteLLM", must=4, aim=6))
    for name in contenders(arena):
        with serving(arena, name) as gateway:
            call(gateway, Script())  # writes the bytecode caches
    for name in interleaved(effort.long_rounds, contenders(arena)):
        with serving(arena, name) as gateway:
            cpu.add(name, gateway.cpu_seconds())
            call(gateway, Script())
            gateway.wait_until_idle()
            memory.add(name, gateway.megabytes())
    return [Table("Starting the gateway", "s", [cpu]), Table("The idle gateway", "MB", [memory])]


def hold(arena: Arena, effort: Effort) -> list[Table]:
    """Read the gateway's memory while a crowd of streams is open, wave after wave."""
    script = Script(deltas=effort.size(100), gap_ms=50, crowd=effort.size(1000))
    with serving(arena, "turnwire") as gateway:
        waves = [_wave(f"Wave {number}", gateway, script) for number in (1, 2, 3)]
    return [Table(f"The gateway's memory with {script.crowd:,} open streams", "MB", waves)]


def _wave(name: str, gateway: Gateway, script: Script) -> Case:
    case, seen = Case(name), 0
    marks = {script.crowd * script.deltas * share // 100: share for share in (10, 50, 90)}

    def count() -> None:
        nonlocal seen
        seen += 1
        if seen in marks:
            case.add(f"at {marks[seen]}% of the deltas", gateway.megabytes())

    case.add("before", gateway.megabytes())
    call(gateway, script, on_delta=count)
    return case


def _per_request(
    gateway: Gateway,
    times: int,
    is_streamed: bool,
    stores: bool = False,
    script: Script = _ONE_DELTA,
) -> float:
    before = _settled_cpu(gateway)
    call(gateway, script, times=times, is_streamed=is_streamed, stores=stores)
    return (_settled_cpu(gateway) - before) / times * 1e3


def _per_delta(gateway: Gateway, script: Script) -> float:
    before = _settled_cpu(gateway)
    call(gateway, script)
    return (_settled_cpu(gateway) - before) / script.deltas * 1e6


def _settled_cpu(gateway: Gateway) -> float:
    gateway.wait_until_idle()
    return gateway.cpu_seconds()
