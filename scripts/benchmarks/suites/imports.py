"""What a new process pays before it has a client, and before it has an answer."""

from __future__ import annotations

import sys
from functools import partial

from benchmarks.arena import Arena
from benchmarks.results import Effort, Goal, Table, run_case
from benchmarks.script import KEY, MODEL, Script

_IMPORTS = {"turnwire": "from turnwire import Client", "openai": "from openai import OpenAI"}
_CALLS = {
    "turnwire": "Client({where}).send({prompt!r}, model={model!r}, endpoint='responses').text",
    "openai": "OpenAI({where}).responses.create(input={prompt!r}, model={model!r}).output_text",
}


def imports(arena: Arena, effort: Effort) -> list[Table]:
    script, where = Script(), f"base_url={arena.mock_url('responses')!r}, api_key={KEY!r}"
    answer = "".join(script.pieces())
    programs = {}
    for name, call in _CALLS.items():
        text = call.format(where=where, prompt=script.prompt, model=MODEL)
        programs[name] = f"{_IMPORTS[name]}; assert {text} == {answer!r}"
        _milliseconds(arena, name, programs[name])  # writes the bytecode caches

    cases = [
        run_case(
            title,
            goal,
            effort.rounds,
            {name: partial(_milliseconds, arena, name, code) for name, code in codes.items()},
        )
        for title, goal, codes in (
            ("The import alone", Goal("openai", must=3, aim=6), _IMPORTS),
            ("The import and a first call", None, programs),
        )
    ]
    return [Table("Importing the client", "ms", cases, ("openai", "turnwire"))]


def _milliseconds(arena: Arena, name: str, code: str) -> float:
    program = f"from time import process_time as now; t = now(); {code}; print(now() - t)"
    with arena.start(name, [sys.executable, "-c", program]) as child:
        return float(child.hear()) * 1e3
