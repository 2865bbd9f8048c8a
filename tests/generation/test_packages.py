"""What the committed packages promise."""

import ast
import gzip
import importlib
import json
import sys
import typing

import msgspec
import pytest

from tests.support.generation import ROOT
from tests.support.shared import shared_file
from turnwire_schemas.chat import accept as chat_accept
from turnwire_schemas.chat import read as chat_read
from turnwire_schemas.chat import write as chat_write
from turnwire_schemas.open_responses import accept as open_accept
from turnwire_schemas.responses import read, write

PACKAGES = ROOT / "generated/turnwire_schemas"
MODULES = sorted(f"{path.parent.name}.{path.stem}" for path in PACKAGES.glob("*/[a-z]*.py"))


def modules(*sides):
    return pytest.mark.parametrize("name", [name for name in MODULES if name.endswith(sides)])


def defined(name):
    return vars(importlib.import_module(f"turnwire_schemas.{name}"))


def structs(name):
    kinds = (kind for kind in defined(name).values() if isinstance(kind, type))
    found = [kind for kind in kinds if msgspec.Struct in kind.__bases__]
    assert found
    return found


@modules("read", "accept")
def test_every_struct_builds_a_decoder(name):
    for struct in structs(name):
        assert msgspec.json.Decoder(struct).type is struct


@modules("read")
def test_every_field_that_a_client_reads_is_optional(name):
    for struct in structs(name):
        assert not any(msgspec.structs.astuple(msgspec.json.decode(b"{}", type=struct)))


@modules("write", "emit")
def test_every_typed_dict_resolves(name):
    typed_dicts = list(filter(typing.is_typeddict, defined(name).values()))
    assert typed_dicts
    assert all(typing.get_type_hints(typed_dict) for typed_dict in typed_dicts)


@modules("accept")
def test_a_table_gives_the_struct_that_has_the_tag(name):
    tables = [table for key, table in defined(name).items() if key.isupper()]
    assert tables
    for tag, struct in (row for table in tables for row in table.items()):
        hints = typing.get_type_hints(struct)
        assert repr(tag) in f"{hints.get('type')} {hints.get('role')}"


@pytest.mark.parametrize("name", MODULES)
def test_a_module_imports_only_msgspec_and_the_standard_library(name):
    nodes = list(ast.walk(ast.parse((PACKAGES / f"{name.replace('.', '/')}.py").read_bytes())))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [one.name for node in nodes if isinstance(node, ast.Import) for one in node.names]
    assert {path.split(".")[0] for path in imported} <= {"msgspec", *sys.stdlib_module_names}


def test_an_unknown_item_or_status_does_not_cost_the_response():
    body = b'{"status":"new","output":[{"type":"new"},{"type":"function_call","arguments":{}}]}'
    response = msgspec.json.decode(body, type=read.Response)
    call = msgspec.json.decode(response.output[1], type=read.OUTPUT_ITEM["function_call"])
    assert (response.status, call.arguments) == ("new", {})


def test_one_struct_reads_a_chat_message_and_a_delta():
    message = {"reasoning_content": "hm", "tool_calls": [{"function": {"name": "f"}}]}
    whole = msgspec.json.decode(
        json.dumps({"choices": [{"message": message}]}), type=chat_read.CreateChatCompletionResponse
    )
    chunk = msgspec.json.decode(
        json.dumps({"choices": [{"delta": message}]}),
        type=chat_read.CreateChatCompletionStreamResponse,
    )
    assert whole.choices[0].message == chunk.choices[0].delta
    assert chunk.choices[0].delta.tool_calls[0].function.name == "f"


def test_a_server_refuses_a_bad_request_with_its_path():
    with pytest.raises(msgspec.ValidationError, match="missing required field `model`"):
        msgspec.json.decode(b'{"messages":[]}', type=chat_accept.CreateChatCompletionRequest)
    with pytest.raises(msgspec.ValidationError, match=r"\$\.reasoning\.effort"):
        msgspec.json.decode(b'{"reasoning":{"effort":"huge"}}', type=open_accept.CreateResponseBody)


def test_messages_that_share_a_type_are_found_by_role():
    assert "message" not in open_accept.ITEM_PARAM
    struct = open_accept.ITEM_PARAM_BY_ROLE["assistant"]
    assert msgspec.json.decode(b'{"role":"assistant","content":"Hi"}', type=struct).content == "Hi"


def test_extra_parameters_need_no_key():
    assert chat_write.CreateChatCompletionRequest.__required_keys__ == {"messages", "model"}
    assert not chat_write.ChatParameters.__required_keys__
    assert not write.CreateResponse.__required_keys__


def test_recorded_answers_decode_with_no_salvage():
    roots = {"responses": read.Response, "chat": chat_read.CreateChatCompletionResponse}
    with gzip.open(shared_file("cases/recorded.jsonl.gz")) as lines:
        cases = [case for case in map(json.loads, lines) if "error" not in case["expect"]]
    bodies = [case for case in cases if not case["stream"]]
    assert bodies
    for case in bodies:
        answer = msgspec.json.decode(case["body"], type=roots[case["endpoint"]])
        for item in getattr(answer, "output", None) or ():
            if struct := read.OUTPUT_ITEM.get(msgspec.json.decode(item)["type"]):
                msgspec.json.decode(item, type=struct)
