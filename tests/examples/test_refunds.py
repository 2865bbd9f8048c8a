from pathlib import Path

import pytest

from turnwire.testing import Call, Reject, Turn


def ledger():
    return Path("ledger.csv").read_text().split() if Path("ledger.csv").exists() else []


def last_result(server):
    return server.requests[-1].body["input"][-1]["output"]


@pytest.fixture
def paused(example, server):
    large = Call("refund", {"order_id": "A-100", "cents": 24900}, id="call_large")
    server.add(Call("find_order", {"order_id": "A-100"}), Turn(reasoning="Hm.", calls=[large]))
    done = example("refunds.py", "ask", "Order A-100 arrived broken.")
    assert done.stdout.startswith("Waiting for approval: call_large refund"), done.stderr
    assert "espresso machine" in last_result(server)
    assert ledger() == []


def test_a_small_refund_needs_nobody(example, server):
    server.add(Call("refund", {"order_id": "A-101", "cents": 1200}), "Done.")
    assert example("refunds.py", "ask", "The jug leaks.").stdout == "Done.\n"
    assert ledger() == ["A-101,1200"]


def test_an_approved_refund_is_paid_once_though_the_server_fails(example, server, paused):
    assert "Waiting for approval" in example("refunds.py", "approve", "call_other").stdout
    server.add(Reject(400), "Done.")
    assert example("refunds.py", "approve", "call_large").returncode == 1
    assert example("refunds.py", "resume").stdout == "Done.\n"
    assert ledger() == ["A-100,24900"]
    assert last_result(server) == "Refunded."


def test_a_denied_refund_is_not_paid_and_the_model_is_told(example, server, paused):
    server.add("Sorry.")
    assert example("refunds.py", "deny", "call_large").stdout == "Sorry.\n"
    assert ledger() == []
    assert "did not allow" in last_result(server)
