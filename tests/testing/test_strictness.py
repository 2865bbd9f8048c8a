"""Each request that OpenAI refuses, beside a near neighbour that it takes."""

import httpx
import pytest

from tests.support.specs import validate
from turnwire.testing import Call, FakeServer, Turn

USER = {"role": "user", "content": "Hi"}
SAID = {"role": "assistant", "content": "Hello"}
SYSTEM = {"role": "system", "content": "Be brief."}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
CLOSED = {"type": "object", "properties": {}, "additionalProperties": False}


def post(server, body):
    path = "responses" if "input" in body else "chat/completions"
    with httpx.Client(transport=server.transport()) as http:
        return http.post(f"http://fake.test/v1/{path}", json=body)


def responses(*items, **extra):
    return {"model": "gpt-5.6-terra", "input": [USER, *items], "store": False} | extra


def chat(*messages, **extra):
    return {"model": "qwen3", "messages": [USER, *messages]} | extra


def call(id="c", arguments="{}", name="now"):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}


def result(id="c", type="function_call_output"):
    return {"type": type, "call_id": id, "output": "noon"}


def chat_calls(*ids, arguments="{}", **extra):
    function = {"name": "now", "arguments": arguments}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "tool_calls": calls} | extra


def chat_result(id="c"):
    return {"role": "tool", "tool_call_id": id, "content": "noon"}


def tools(name="now", **extra):
    return [{"type": "function", "name": name, "parameters": CLOSED, "strict": False} | extra]


def chat_tools(name="now", **extra):
    return [{"type": "function", "function": {"name": name} | extra}]


def holding(schema):
    return CLOSED | {"properties": {"a": schema}, "required": ["a"]}


def strict(schema):
    return responses(tools=tools(parameters=schema, strict=True))


TERRA = {"model": "gpt-5.6-terra"}
OPEN_FORMAT = {"name": "out", "strict": True, "schema": {"type": "object"}}
PATCH = {"type": "apply_patch_call", "call_id": "c"}
APPROVAL = {"type": "mcp_approval_request", "id": "m"}

ACCEPTED = {
    "parallel calls": responses(call("a"), call("b"), result("b"), result("a"), SAID, USER),
    "a late result": responses(call(), USER, result()),
    "longest ids": responses(call("x" * 64), result("x" * 64), tools=tools("x" * 64)),
    "system in place": responses(SYSTEM, SYSTEM, max_output_tokens=16),
    "answered patch": responses(PATCH, result(type="apply_patch_call_output")),
    "answered approval": responses(
        APPROVAL, {"type": "mcp_approval_response", "approval_request_id": "m", "approve": True}
    ),
    "tools with effort": responses(tools=tools(), reasoning={"effort": "high"}),
    "sampling without reasoning": responses(temperature=0, reasoning={"effort": "none"}),
    "loose schema, not strict": responses(tools=tools(parameters={"type": "object"})),
    "keywords as property names": strict(
        CLOSED | {"properties": {"not": {"type": "string"}}, "required": ["not"]}
    ),
    "recursive strict schema": strict(holding({"anyOf": [{"$ref": "#"}, {"type": "null"}]})),
    "chat calls": chat(chat_calls("a", "x" * 64), chat_result("x" * 64), chat_result("a"), USER),
    "chat system first": chat(messages=[SYSTEM, USER], temperature=0, max_tokens=5),
    "chat tools without reasoning": chat(**TERRA, tools=chat_tools(), reasoning_effort="none"),
}

REFUSED = {
    "unanswered call": (responses(call()), "No tool output found for function call c"),
    "unanswered patch": (responses(PATCH), "No tool output found"),
    "unanswered approval": (responses(APPROVAL), "No tool output found"),
    "orphan result": (responses(result()), "No tool call found"),
    "result before call": (responses(result(), call()), "No tool call found"),
    "result of another kind": (
        responses(call(), result(type="custom_tool_call_output")),
        "No tool call found",
    ),
    "duplicate result": (responses(call(), result(), result()), "Duplicate"),
    "duplicate call id": (responses(call(), result(), call(), result()), "Duplicate"),
    "long call id": (responses(call("x" * 65), result("x" * 65)), "input[1].call_id"),
    "broken arguments": (responses(call(arguments="{"), result()), "input[1].arguments"),
    "empty arguments": (responses(call(arguments=""), result()), "input[1].arguments"),
    "NaN arguments": (responses(call(arguments='{"a": NaN}'), result()), "input[1].arguments"),
    "bad name in history": (responses(call(name="a.b"), result()), "input[1].name"),
    "empty assistant": (responses(SAID | {"content": ""}), "input[1].content"),
    "input part from assistant": (
        responses(SAID | {"content": [{"type": "input_text", "text": "x"}]}),
        "'output_text'",
    ),
    "item that is no object": (responses(3), "'input[1]': expected an object"),
    "bad tool name": (responses(tools=tools("a b")), "tools[0].name"),
    "long tool name": (responses(tools=tools("x" * 65)), "tools[0].name"),
    "bad name in namespace": (
        responses(tools=[{"type": "namespace", "name": "crm", "tools": tools("a\n")}]),
        "tools[0].tools[0].name",
    ),
    "small limit": (responses(max_output_tokens=15), ">= 16"),
    "summary as include": (responses(include=["reasoning.summary"]), "include[0]"),
    "unknown parameter": (responses(presence_penalty=1), "Unknown parameter: 'presence_penalty'"),
    "ill-typed parameter": (responses(metadata=[]), "metadata"),
    "no model": (responses(model=None), "Missing required parameter: 'model'"),
    "previous response": (responses(previous_response_id="resp_1"), "not found"),
    "sampling": (responses(temperature=0), "Unsupported parameter: 'temperature'"),
    "effort off the ladder": (responses(reasoning={"effort": "minimal"}), "Unsupported value"),
    "effort without reasoning": (
        responses(model="gpt-4.1", reasoning={"effort": "low"}),
        "Unsupported parameter: 'reasoning.effort'",
    ),
    "strict array root": (strict({"type": "array"}), 'type: "object"'),
    "strict optional": (strict(holding({"type": "string"}) | {"required": []}), "Missing 'a'"),
    "strict open object": (
        strict(holding({"type": "array", "items": {"type": ["object", "null"]}})),
        "additionalProperties",
    ),
    "strict oneOf": (strict(holding({"oneOf": [CLOSED]})), "'oneOf' is not permitted"),
    "strict anything": (strict(CLOSED | {"$defs": {"A": {}}}), "must have a 'type'"),
    "strict described ref": (strict(holding({"$ref": "#", "title": "A"})), "$ref cannot"),
    "strict format": (strict(holding({"type": "string", "format": "uri"})), "valid format"),
    "strict bare array": (strict(holding({"type": "array"})), "missing items"),
    "strict output": (
        responses(text={"format": {"type": "json_schema"} | OPEN_FORMAT}),
        "response_format 'out'",
    ),
    "chat unanswered": (chat(chat_calls("a", "b"), chat_result("a")), "response messages: b"),
    "chat late result": (chat(chat_calls("c"), USER, chat_result()), "must be followed"),
    "chat orphan": (chat(chat_result()), "preceding message"),
    "chat duplicate result": (chat(chat_calls("c"), chat_result(), chat_result()), "preceding"),
    "chat duplicate id": (chat(chat_calls("c", "c"), chat_result()), "Duplicate"),
    "chat long id": (chat(chat_calls("x" * 65), chat_result("x" * 65)), "maximum length 64"),
    "chat broken arguments": (chat(chat_calls("c", arguments="{"), chat_result()), "valid JSON"),
    "chat empty calls": (chat(SAID | {"tool_calls": []}), "empty array"),
    "chat empty assistant": (chat({"role": "assistant", "content": ""}), "must be set"),
    "chat two systems": (chat(messages=[SYSTEM, SYSTEM, USER]), "at the beginning"),
    "chat image in a result": (
        chat(chat_calls("c"), chat_result() | {"content": [{"type": "image_url"}]}),
        "'image_url'",
    ),
    "chat bad tool name": (chat(tools=chat_tools("a.b")), "tools[0].function.name"),
    "chat unknown parameter": (chat(max_output_tokens=20), "Unknown parameter"),
    "chat usage unstreamed": (chat(stream_options={"include_usage": True}), "only allowed"),
    "chat choice without tools": (chat(tool_choice="auto"), "only allowed"),
    "chat strict tool": (
        chat(tools=chat_tools(strict=True, parameters={"type": "object"})),
        "function 'now'",
    ),
    "chat strict output": (
        chat(response_format={"type": "json_schema", "json_schema": OPEN_FORMAT}),
        "response_format 'out'",
    ),
    "chat tools, no effort sent": (chat(**TERRA, tools=chat_tools()), "/v1/responses"),
    "chat penalty": (chat(**TERRA, presence_penalty=1), "'presence_penalty'"),
    "chat effort": (chat(**TERRA, reasoning_effort="minimal"), "Unsupported value"),
    "chat old limit": (chat(**TERRA, max_tokens=20), "max_completion_tokens"),
}


@pytest.mark.parametrize("body", ACCEPTED.values(), ids=ACCEPTED)
def test_a_good_request_is_accepted(body):
    response = post(FakeServer("Hi"), body)
    assert response.status_code == 200, response.text


@pytest.mark.parametrize(("body", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_request_is_a_400_that_says_why(body, message):
    response = post(FakeServer("Hi"), body)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]


def test_a_refusal_has_openais_shape():
    body = post(FakeServer(), responses(max_output_tokens=1)).json()
    assert body["error"]["param"] == "max_output_tokens"
    validate("openai.json", "ErrorResponse", body)


def test_a_responses_only_model_is_not_found_on_chat():
    response = post(FakeServer("Hi"), chat(model="gpt-5.2-pro"))
    assert response.status_code == 404
    assert "v1/responses" in response.text


@pytest.mark.parametrize("content", [rb'"\ud83d"', b'"\xff"', b"NaN", b"[" * 100_000, b"{"])
def test_a_body_that_is_not_clean_json_is_refused(content):
    body = b'{"model": "m", "input": %b}' % content
    with httpx.Client(transport=FakeServer("Hi").transport()) as http:
        response = http.post("http://fake.test/v1/responses", content=body)
    assert response.status_code == 400
    assert "could not parse" in response.text


def test_a_server_that_is_not_strict_takes_anything():
    assert post(FakeServer("Hi", strict=False), responses(call(), wild=1)).status_code == 200


@pytest.fixture
def issued():
    """A server, and the reasoning item that it put before a hosted tool's item."""
    server = FakeServer(Turn("Cold.", reasoning="Hm.", items=[SEARCH]), "Hi")
    first = post(server, responses(include=["reasoning.encrypted_content"]))
    return server, first.json()["output"][0]


def test_intact_reasoning_is_accepted(issued):
    server, reasoning = issued
    assert post(server, responses(reasoning, SEARCH, SAID, USER)).status_code == 200


def test_reasoning_may_be_left_out(issued):
    assert post(issued[0], responses(SAID, USER)).status_code == 200


@pytest.mark.parametrize("field", ["encrypted_content", "id"])
def test_altered_reasoning_is_refused(issued, field):
    server, reasoning = issued
    response = post(server, responses(reasoning | {field: reasoning[field][:-1]}, SAID))
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "invalid_encrypted_content"


def test_another_servers_reasoning_is_refused(issued):
    response = post(FakeServer("Hi"), responses(issued[1], SAID))
    assert response.json()["error"]["code"] == "invalid_encrypted_content"


@pytest.mark.parametrize(("store", "status"), [(False, 404), (True, 200)])
def test_a_bare_reasoning_id_is_found_only_if_it_was_stored(store, status):
    server = FakeServer(Turn("Hello", reasoning="Hm."), "Hi")
    bare = post(server, responses(store=store)).json()["output"][0]
    response = post(server, responses(bare, SAID, USER))
    assert response.status_code == status
    assert ("not persisted" in response.text) is not store


@pytest.mark.parametrize("following", [[], [USER]])
def test_reasoning_needs_its_following_item(issued, following):
    server, reasoning = issued
    response = post(server, responses(reasoning, *following))
    assert "without its required following item" in response.text


def test_a_hosted_item_needs_its_reasoning(issued):
    response = post(issued[0], responses(SEARCH, SAID, USER))
    assert "without its required 'reasoning' item" in response.text


def test_an_item_scripted_twice_is_accepted_with_its_first_reasoning():
    server = FakeServer(respond=lambda request: Turn("Cold.", reasoning="Hm.", items=[SEARCH]))
    first, _ = (post(server, responses(include=["reasoning.encrypted_content"])) for _ in range(2))
    assert post(server, responses(*first.json()["output"], USER)).status_code == 200


@pytest.mark.parametrize(("field", "value"), [("status", "completed"), ("content", None)])
def test_replayed_reasoning_may_hold_no_status_or_null(issued, field, value):
    server, reasoning = issued
    response = post(server, responses(reasoning | {field: value}, SAID))
    assert response.json()["error"]["param"] == f"input[1].{field}"


@pytest.mark.parametrize(
    ("id", "returned", "status"),
    [
        ("ours", {"reasoning_content": "Hm."}, 200),
        ("ours", {"reasoning_content": "Other."}, 400),
        ("ours", {}, 400),
        ("foreign", {"reasoning_content": ""}, 200),
        ("foreign", {}, 400),
    ],
)
def test_deepseek_demands_its_reasoning_back(id, returned, status):
    turn = Turn(reasoning="Hm.", calls=[Call("now", id="ours")])
    server = FakeServer(turn, "Noon.", dialect="deepseek")
    post(server, chat())
    assert post(server, chat(chat_calls(id, **returned), chat_result(id))).status_code == status
