import sys
from pathlib import Path

import pytest

from tests.support.command import run
from turnwire.testing import FakeServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def server():
    with FakeServer() as server:
        yield server


@pytest.fixture
def example(server, monkeypatch, tmp_path):
    """Run an example in an empty folder, with the fake server in OpenAI's place."""
    monkeypatch.chdir(tmp_path)

    def run_example(name, *arguments):
        program = [sys.executable, EXAMPLES / name]
        return run(*arguments, program=program, env={"OPENAI_BASE_URL": server.url})

    return run_example
