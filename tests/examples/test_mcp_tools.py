import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from turnwire.testing import Call, Turn

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("mcp"), reason="needs mcp")]

MCP_SERVER = (sys.executable, Path(__file__).with_name("mcp_server.py"))


def test_every_kind_of_result_reaches_the_model(example, server):
    names = ["primes", "chart", "jingle", "structured", "locked", "refused"]
    calls = [
        Call("maths_add", {"a": 2, "b": 3}, id="sum"),
        Call("maths_add", {"a": "two", "b": 3}, id="invalid"),
        *(Call(name, id=name) for name in names),
    ]
    server.add(Turn(calls=calls), "All done.")
    done = example("mcp_tools.py", "Try them all.", *MCP_SERVER)
    assert (done.returncode, done.stdout) == (0, "All done.\n"), done.stderr

    add = server.requests[0].body["tools"][0]
    assert (add["description"], add["parameters"]["required"]) == ("Add two numbers.", ["a", "b"])
    items = server.requests[1].body["input"]
    results = {item["call_id"]: item["output"] for item in items if "output" in item}
    assert results["sum"] == "5"
    assert "'two' is not of type 'integer'" in results["invalid"]
    assert results["primes"].split() == ["2", "3"]
    caption, image = results["chart"]
    assert caption["text"] == "A chart."
    assert image["image_url"].startswith("data:image/png;base64,iVBOR")
    assert results["jingle"] == "[Left out: audio content]"
    assert results["structured"] == '{"open":true}'
    assert "The door is locked." in results["locked"]
    assert "Not on Sundays." in results["refused"]


def test_a_server_that_dies_ends_the_run(example, server):
    server.add(Call("crash"), "Never sent.")
    done = example("mcp_tools.py", "Go.", *MCP_SERVER)
    assert (done.returncode, done.stdout, len(server.requests)) == (1, "", 1)
    assert "closed" in done.stderr and "Traceback" not in done.stderr
