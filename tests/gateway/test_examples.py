import runpy
from pathlib import Path

from tests.support.gateway import TOKEN, in_thread, text_of
from turnwire.testing import Call, FakeServer

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_agent_counts_the_turns_of_a_session(start):
    gateway = start(agent=runpy.run_path(str(EXAMPLES / "gateway_agent.py"))["answer"])
    gateway.ok(user="ann")
    assert text_of(gateway.ok(user="ann")) == "Turn 2. You said 'Hello'."


def test_the_mounted_agent_runs_its_own_tool(monkeypatch, tmp_path):
    with FakeServer(Call("order_status", {"order_id": "7"}), "It was shipped.") as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("TURNWIRE_GATEWAY_TOKEN", TOKEN)
        monkeypatch.setenv("TURNWIRE_GATEWAY_STORE", f"sqlite:///{tmp_path / 'state'}")
        app = runpy.run_path(str(EXAMPLES / "gateway_mounted.py"))["build"]()
        with in_thread(app, "/ai/v1") as gateway:
            assert text_of(gateway.final(True)) == "It was shipped."
    assert model.requests[1].body["input"][-1]["output"] == "Order 7 was shipped today."
