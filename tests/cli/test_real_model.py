"""The commands against a real llama.cpp. The model is tiny, so these assert shapes."""

import json
import os

import pytest

from tests.support.command import complaint, run
from turnwire import Conversation

URL = os.environ.get("TURNWIRE_TEST_LLAMA_URL")

pytestmark = [
    pytest.mark.llama,
    pytest.mark.skipif(not URL, reason="needs llama.cpp: use scripts/local_model/with_server.sh"),
]


def llama(command, *arguments, **settings):
    return run(command, "-m", "smollm2", "--base-url", URL, *arguments, **settings)


@pytest.mark.parametrize("endpoint", ["chat", "responses"])
def test_chat_answers_and_resumes(endpoint):
    flags = ["--endpoint", endpoint, "-c", "c.json"]
    first = llama("chat", *flags, "What is the capital of France?")
    second = llama("chat", *flags, "--json", input="What is the capital of Spain?")
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    record = json.loads(second.stdout)
    _, one, _, two = Conversation.load("c.json").messages
    assert (one.text.strip(), two.text) == (first.stdout.strip(), record["text"])
    assert (record["endpoint"], record["stop_reason"]) == (endpoint, "end_turn")
    assert record["usage"]["input_tokens"] > 0


def test_chat_reports_a_cut_off():
    done = llama("chat", "--max-output-tokens", "3", "Tell me a long story.")
    assert "cut the answer off" in complaint(done, status=3)
    assert done.stdout.strip()


def test_the_demo_runs_to_its_end():
    done = llama("demo", "--max-output-tokens", "48")
    assert done.returncode in (0, 3), done.stderr
    assert "  model  " in done.stdout.partition("And in Lima?")[2]
