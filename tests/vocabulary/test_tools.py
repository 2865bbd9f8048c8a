from __future__ import annotations

import datetime
import functools
import inspect
from typing import Annotated, Literal

import pydantic
import pytest

from tests.support.ways import codes, explain
from turnwire import Client, Tool, ToolArgumentsError, ToolCall, ToolDefinitionError, ToolSpec, tool
from turnwire.testing import Call, FakeServer


def result_of(made, arguments):
    with FakeServer(Call(made.name, arguments), "Done.") as server:
        with Client(model="m", base_url=server.url) as client:
            client.run("Go", tools=[made])
        return server.requests[1].body["messages"][-1]["content"]


@tool
def book(
    city: str,
    nights: Annotated[int, pydantic.Field(ge=1, description="How long.")] = 1,
    *,
    room: Literal["single", "double"] | None = None,
) -> str:
    """Book a hotel.

    Payment is taken later.

    Args:
        city: Where to stay.

    Returns:
        A reference.
    """
    return f"{city} {nights} {room}"


def test_the_schema_comes_from_the_signature_and_the_docstring():
    assert (book.name, book.description) == ("book", "Book a hotel.\n\nPayment is taken later.")
    properties = book.parameters["properties"]
    assert properties["city"] == {"type": "string", "description": "Where to stay."}
    assert properties["nights"] == {
        "type": "integer",
        "minimum": 1,
        "default": 1,
        "description": "How long.",
    }
    assert book.parameters["required"] == ["city"]


def test_the_function_stays_itself():
    assert book("Oslo", room="single") == "Oslo 1 single"
    assert (book.__name__, list(inspect.signature(book).parameters)) == (
        "book",
        ["city", "nights", "room"],
    )


def test_a_null_is_an_absent_parameter_unless_it_has_no_default():
    @tool
    def clear(until: int | None) -> str:
        return repr(until)

    assert result_of(book, {"city": "Oslo", "nights": None}) == "Oslo 1 None"
    assert result_of(clear, {"until": None}) == "None"


def test_arguments_arrive_as_their_own_types_under_any_name():
    class Stop(pydantic.BaseModel):
        day: datetime.date

    @tool
    def plan(
        stop: Stop, /, schema: str, model_name: str = pydantic.Field("m", max_length=3), _x: int = 0
    ) -> str:
        return f"{stop.day:%d %B} {schema} {model_name} {_x}"

    assert (
        result_of(plan, {"stop": {"day": "2026-01-02"}, "schema": "s", "_x": 2})
        == "02 January s m 2"
    )


def test_methods_and_partials_hide_what_is_bound():
    class Account:
        def balance(self, currency: str, user: str) -> str:
            return f"{user} {currency}"

    made = tool(functools.partial(Account().balance, user="u1"))
    assert (made.name, list(made.parameters["properties"])) == ("balance", ["currency"])
    assert result_of(made, {"currency": "NOK"}) == "u1 NOK"
    assert result_of(made, {"currency": "NOK", "user": "u2"}).startswith("Error: ")


def test_strict_tightens_the_schema_or_says_why_not():
    @tool(strict=True)
    def tally(counts: dict[str, int]) -> int:
        return sum(counts.values())

    strict = tool(book.__wrapped__, strict=True)
    assert result_of(strict, {"city": "Oslo", "nights": 2, "room": None}) == "Oslo 2 None"
    explained = explain(tools=[strict, tally])
    assert [entry["strict"] for entry in explained.body["tools"]] == [True, False]
    assert explained.body["tools"][0]["parameters"]["required"] == ["city", "nights", "room"]
    assert codes(explained) == ["schema_not_strict"]


def untyped(city): ...
def starred(*cities: str): ...
def opaque(client: Client): ...
def undefined(place: Nowhere): ...  # noqa: F821


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda: tool(untyped), "no type annotation on 'city'"),
        (lambda: tool(starred), "Name each parameter"),
        (lambda: tool(opaque), "cannot be described"),
        (lambda: tool(undefined), "Nowhere"),
        (lambda: tool(lambda: 1), "cannot name a tool"),
        (lambda: tool(book.__wrapped__, kind="custom"), "only `input: str`"),
        (lambda: ToolSpec("x" * 65), "cannot name a tool"),
        (lambda: Tool.from_schema("f", {"type": "thing"}, repr), "not valid at"),
    ],
)
def test_a_tool_that_cannot_be_offered_says_why(define, words):
    with pytest.raises(ToolDefinitionError, match=words):
        define()


def test_a_raw_schema_is_sent_as_it_is_and_checked_before_the_function_runs():
    schema = {
        "type": "object",
        "properties": {"n": {"type": "integer"}, "m": {"type": "integer"}},
        "required": ["n"],
    }
    made = Tool.from_schema("f", schema, repr)
    assert explain(tools=[made]).body["tools"][0]["parameters"] == schema
    assert result_of(made, {"n": 1, "m": None}) == "{'n': 1}"
    assert "$.n: 'one' is not of type 'integer'" in result_of(made, {"n": "one"})


def test_a_reference_in_a_raw_schema_is_never_fetched():
    with FakeServer() as elsewhere:
        made = Tool.from_schema(
            "f", {"type": "object", "properties": {"n": {"$ref": elsewhere.url}}}, repr
        )
        with pytest.raises(ToolDefinitionError, match="not in it"):
            result_of(made, {"n": 1})
        assert elsewhere.connections == 0


@pytest.mark.parametrize(
    ("arguments", "args"),
    [
        ("", {}),
        (" ", {}),
        ("null", {}),
        ('{"a": null, "b": {"c": null}}', {"b": {"c": None}}),
        ('{"a": "\\ud83c"}', {"a": "\ud83c"}),
    ],
)
def test_args_parses_the_arguments(arguments, args):
    assert ToolCall("a", "f", arguments).args == args


@pytest.mark.parametrize("arguments", ["{", "{} {}", "[]", '"a"', "0", "false", "[" * 100_000])
def test_args_never_guesses(arguments):
    with pytest.raises(ToolArgumentsError):
        _ = ToolCall("a", "f", arguments).args
