"""The benchmark runs, and counts only whole answers. No figure is judged here."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

sys.path.append(str(Path(__file__).parents[2] / "scripts"))

from benchmarks import BenchmarkError, chart, report
from benchmarks import contestants as who
from benchmarks.results import Case, Effort, Goal, Table
from benchmarks.script import ENDPOINTS, Script
from benchmarks.worker import Job, check_answer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")

NEEDS = {
    who.TURNWIRE: "turnwire",
    who.TURNWIRE_HTTPX: "httpx",
    who.FLOOR: "socket",
    who.OPENAI: "openai",
    who.OPENAI_RAW: "openai",
    who.PYDANTIC_AI: "pydantic_ai",
}


@pytest.fixture(scope="module")
def arena():
    with import_module("benchmarks.arena").Arena(None) as arena:
        yield arena


@pytest.mark.parametrize("contestant", NEEDS, ids=lambda contestant: contestant.name)
def test_a_contestant_sends_the_whole_history_and_gets_the_whole_answer(arena, contestant):
    if not find_spec(NEEDS[contestant]):
        pytest.skip(f"{NEEDS[contestant]} is not installed")
    for endpoint in ENDPOINTS:
        for is_async in (False, True):
            for script in (Script(), Script(items=20)):
                job = Job(endpoint, script, is_async, is_streamed=not script.items)
                assert arena.measure(contestant, job).calls == 1  # the worker checks the answer


def test_a_history_that_arrives_short_fails_the_run():
    # Histories come in whole rounds, so this one has five items.
    with (
        import_module("benchmarks.arena").Arena(None) as arena,
        pytest.raises(BenchmarkError, match="5 of the history's 7 items arrived"),
    ):
        arena.measure(who.TURNWIRE, Job("responses", Script(items=7), is_streamed=False))


@pytest.mark.parametrize(
    "heard", ["a", who.Heard(["a", "b"], "a"), who.Heard(["a"], "ab"), who.Heard(["ab"], "ab")]
)
def test_an_answer_with_text_or_deltas_missing_is_refused(heard):
    check_answer(who.Heard(["a", "b"], "ab"), ["a", "b"])
    with pytest.raises(BenchmarkError):
        check_answer(heard, ["a", "b"])


def test_the_gateway_passes_on_a_crowd_of_whole_answers(arena):
    suite = import_module("benchmarks.suites.gateway")
    [table] = suite.hold(arena, Effort(rounds=1, is_quick=True))
    assert [len(wave.samples) for wave in table.cases] == [4, 4, 4]


def test_the_table_and_the_chart_show_the_median_of_the_rounds_ratios():
    samples = {"turnwire": [1.0, 2.0, 4.0], "openai": [9.0, 10.0, 24.0]}
    tables = [Table("A <delta>", "µs", [Case("sync", samples, Goal("openai", must=4, aim=10))])]
    cells = report.summary(tables).replace(report.TIMES, "x").splitlines()[-1]
    assert cells.endswith("| **6.0x** | 5.0 to 9.0 | 4x met | 10x missed |")
    texts = list(ElementTree.fromstring(chart.draw(tables)).itertext())
    assert {"A <delta>", f"6.0{report.TIMES}"} <= set(texts)


def test_every_contestant_finishes_the_loop(arena):
    pytest.importorskip("openai", reason="needs the peers dependency group")
    whole, _, size = import_module("benchmarks.suites.loop").loop(arena, Effort(1, is_quick=True))
    assert len(whole.cases[0].samples) == 4
    assert size.cases[0].ratios("turnwire", "its turn 2")[0] < 1.1
