"""Requests at the edge of what clients send: each is served rightly, or refused by name."""

import pytest

from tests.support.gateway import CHAT, PNG, RESPONSES, TOOLS, as_process, error_of, text_of, user
from tests.support.specs import validate
from turnwire import Reasoning, Text
from turnwire.testing import Call, FakeServer, Reject, Turn


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"tool_choice": "required", "tools": [{"type": "web_search"}]}, "tool_choice"),
        ({"tools": [{"type": "mcp", "server_label": "a", "tunnel_id": "t"}]}, "tools[0].tunnel_id"),
        (
            {"input": [{"type": "tool_search_output", "tools": [{"type": "web_search"}]}]},
            "input[0].tools[0]",
        ),
        ({"input": [{"type": "mcp_approval_request"}]}, "input[0].id"),
        (
            {"input": [user([{"type": "input_file", "file_data": "data:," + "%41" * 100_001}])]},
            "input[0].content[0]",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_and_not_ignored(over, fields, param):
    gateway = over(allow_hosted_tools=["mcp", "tool_search"])
    assert error_of(gateway.post(RESPONSES, **fields), 400)["param"] == param
    assert gateway.upstream.requests == []


def test_every_call_that_was_cut_off_is_incomplete(over, stream):
    calls = [Call("weather", "{}"), Call("weather", '{"ci'), Call("weather", '{"c')]
    response = over(Turn(calls=calls, stop="max_tokens")).final(stream, tools=TOOLS[RESPONSES])
    assert [item["status"] for item in response["output"]] == ["completed", *["incomplete"] * 2]


def test_an_effort_that_the_standard_lacks_is_passed_on_but_not_echoed(over):
    gateway = over("Hello.")
    validate("open-responses.json", "ResponseResource", gateway.ok(reasoning={"effort": "minimal"}))
    assert gateway.upstream.requests[0].body["reasoning_effort"] == "minimal"


def test_common_slips_of_chat_clients_are_taken(over):
    image = {"type": "image_url", "image_url": {"url": PNG.replace("png", "jpg", 1)}}
    untyped = {"id": "a", "function": {"name": "weather", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "a", "content": "Cold."}
    messages = [user([image]), {"role": "assistant", "tool_calls": [untyped]}, result]
    assert text_of(over("Fine.").ok(CHAT, messages=messages)) == "Fine."


def test_an_agent_may_yield_a_list_and_gets_its_reasoning_and_json_mode(start):
    asked = []

    def agent(request):
        asked.append(request)
        yield [Reasoning(text="Hm."), Text("{}")]

    gateway = start(agent=agent)
    thought, said = gateway.ok()["output"]
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": thought["encrypted_content"]}
    gateway.ok(input=[user("Hi"), sealed, said, user("More")])
    assert asked[1].history[1].parts[0].text == "Hm."
    gateway.ok(CHAT, response_format={"type": "json_object"})
    assert asked[2].options["output_schema"].schema == {"type": "object"}


def test_the_upstreams_path_does_not_reach_a_client(start):
    with FakeServer(Reject(400, "No /v1/account-7/chat/completions for you.")) as upstream:
        refusal = start(upstream=f"{upstream.url}/account-7").post()
    assert "account-7" not in error_of(refusal, 400)["message"]


@pytest.mark.slow
def test_a_request_that_offers_http2_keeps_its_body(tmp_path):
    offer = {
        "connection": "Upgrade, HTTP2-Settings",
        "upgrade": "h2c",
        "http2-settings": "AAMAAABk",
    }
    with (
        FakeServer("One.", "Two.") as upstream,
        as_process(tmp_path, "--responses", "--upstream", upstream.url) as gateway,
    ):
        assert [text_of(gateway.ok(headers=offer)) for _ in range(2)] == ["One.", "Two."]
