"""What a Responses request is refused for."""

from __future__ import annotations

from turnwire._capabilities.models import ModelTable
from turnwire.testing import _rules as rules
from turnwire.testing._field import Field, RejectedError
from turnwire.testing._responses.ledger import Ledger
from turnwire_schemas.responses import accept

_LONGEST_CALL_ID = 64
_INPUT_PARTS = ("input_text", "input_image", "input_file")
_OUTPUT_PARTS = ("output_text", "refusal")

# Items that wait for the client: the field that names one, and its answer's type and field.
_ANSWERS = {
    "function_call": ("call_id", "function_call_output", "call_id"),
    "custom_tool_call": ("call_id", "custom_tool_call_output", "call_id"),
    "computer_call": ("call_id", "computer_call_output", "call_id"),
    "shell_call": ("call_id", "shell_call_output", "call_id"),
    "apply_patch_call": ("call_id", "apply_patch_call_output", "call_id"),
    "local_shell_call": ("call_id", "local_shell_call_output", "id"),
    "mcp_approval_request": ("id", "mcp_approval_response", "approval_request_id"),
}
_ANSWER_FIELDS = {answer: field for _, answer, field in _ANSWERS.values()}


def check_request(request: Field, models: ModelTable, ledger: Ledger) -> None:
    rules.check_shape(request, accept.CreateResponse)
    model = request["model"].text()
    facts = models.facts(model)
    rules.check_effort(request["reasoning"]["effort"], model, facts.efforts)
    rules.check_sampling(request, request["reasoning"]["effort"], facts.takes_sampling)
    _check_parameters(request)
    if not isinstance(request["input"].required().value, str):
        request["input"].check_not_empty()
        items = list(request["input"])
        for item in items:
            _check_item(item)
        _check_reasoning(items, ledger)
        _check_pairs(items)


def _check_parameters(request: Field) -> None:
    if (previous := request["previous_response_id"]).given:
        previous.reject(
            f"Previous response with id '{previous.value}' not found.",
            "previous_response_not_found",
        )
    request["max_output_tokens"].check_minimum(16)
    _check_tools(request["tools"])
    if request["text"]["format"]["type"].value == "json_schema":
        rules.check_output_format(request["text"]["format"])


def _check_tools(tools: Field) -> None:
    for tool in tools:
        if tool["type"].text() in ("function", "custom", "namespace"):
            rules.check_function(tool)
            _check_tools(tool["tools"])


def _type(item: Field) -> str:
    return item["type"].optional_text() or "message"


def _check_item(item: Field) -> None:
    match _type(item):
        case "message":
            role = item["role"].one_of(("assistant", "system", "developer", "user"))
            content = item["content"]
            rules.check_content(content, _OUTPUT_PARTS if role == "assistant" else _INPUT_PARTS)
            if role == "assistant":
                content.check_not_empty()
        case "reasoning":
            for name in item.names():
                if name == "status":
                    item[name].reject_unknown()
                if not item[name].given:
                    item[name].reject_type("a value, but got null instead")
            item["summary"].required()
        case "function_call":
            rules.check_name(item["name"])
            rules.check_arguments(item["arguments"])
        case "custom_tool_call":
            rules.check_name(item["name"])
            item["input"].text()
        case "function_call_output" | "custom_tool_call_output":
            rules.check_content(item["output"], _INPUT_PARTS)


def _check_reasoning(items: list[Field], ledger: Ledger) -> None:
    replayed: set[str | None] = set()
    for item, following in zip(items, [*items[1:], None], strict=True):
        if _type(item) != "reasoning":
            ledger.check_has_its_reasoning(item, replayed)
            continue
        ledger.check_reasoning(item)
        id = item["id"].optional_text()
        if id and id in replayed:
            raise RejectedError(f"Duplicate item found with id {id}.", param="input")
        replayed.add(id)
        if following is None or not _is_the_models(following):
            raise RejectedError(
                f"Item '{id}' of type 'reasoning' was provided without its required following "
                "item.",
                param="input",
            )


def _is_the_models(item: Field) -> bool:
    if _type(item) == "message":
        return item["role"].value == "assistant"
    return _type(item) not in _ANSWER_FIELDS


def _check_pairs(items: list[Field]) -> None:
    seen: set[str] = set()
    waiting: dict[str, str] = {}
    for item in items:
        kind = _type(item)
        if kind in _ANSWERS:
            field, answer, _ = _ANSWERS[kind]
            id = item[field].identifier(_LONGEST_CALL_ID)
            if id in seen:
                item[field].reject(f"Duplicate {kind} found with {field} {id}.")
            seen.add(id)
            waiting[id] = answer
        elif kind in _ANSWER_FIELDS:
            field = _ANSWER_FIELDS[kind]
            id = item[field].identifier(_LONGEST_CALL_ID)
            if id in seen and id not in waiting:
                item[field].reject(f"Duplicate {kind} found with {field} {id}.")
            if waiting.pop(id, None) != kind:
                message = f"No tool call found for {kind.replace('_', ' ')} with {field} {id}."
                raise RejectedError(message, param="input")
    for id, answer in waiting.items():
        call = answer.removesuffix("_output").removesuffix("_response").replace("_", " ")
        raise RejectedError(f"No tool output found for {call} {id}.", param="input")
