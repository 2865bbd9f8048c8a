import sys
from pathlib import Path

import pytest

from tests.examples.conftest import EXAMPLES
from tests.support.command import run
from turnwire.testing import Call, Reject, Turn


@pytest.mark.slow
def test_the_whole_agent_approves_compacts_falls_back_and_is_done_for_good(
    server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    add = Call("maths_add", {"a": 2, "b": 3})
    full = Turn(calls=[add], input_tokens=200_000)
    quota = Reject(429, code="insufficient_quota")
    server.add(add, full, "The gist.", quota, '{"summary": "5", "is_done": true}')
    program = [sys.executable, EXAMPLES / "agent.py"]
    arguments = ("Add.", sys.executable, Path(__file__).with_name("mcp_server.py"))
    for answers in ("y\nn\n", ""):
        done = run(*arguments, program=program, input=answers, env={"OPENAI_BASE_URL": server.url})
        assert done.stdout.endswith("Report(summary='5', is_done=True)\n"), done.stderr
    _, second, compaction, _, last = server.requests
    assert second.body["input"][-1]["output"] == "5"
    assert compaction.path.endswith("/compact")
    assert last.body["model"] == "gpt-6-sol" and "did not allow" in last.body["input"][-1]["output"]
    assert len(program[1].read_text().splitlines()) < 60
