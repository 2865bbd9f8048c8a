"""What a Chat Completions request is refused for."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from turnwire._capabilities.models import ModelTable
from turnwire.testing import _rules as rules
from turnwire.testing._field import Field, RejectedError
from turnwire_schemas.chat import accept

_LONGEST_CALL_ID = 64
_PART_TYPES = {
    "system": ("text",),
    "developer": ("text",),
    "user": ("text", "image_url", "input_audio", "file"),
    "assistant": ("text", "refusal"),
    "tool": ("text",),
}


def check_request(request: Field, models: ModelTable) -> None:
    rules.check_shape(request, accept.CreateChatCompletionRequest)
    _check_model(request, models)
    _check_parameters(request)
    _check_messages(request["messages"])
    if not models.facts(request["model"].text()).known:  # the templates of open models
        for message in list(request["messages"])[1:]:
            if message["role"].value in ("system", "developer"):
                message["role"].reject("System message must be at the beginning.")


def check_reasoning_returned(messages: Field, issued: Mapping[str, Collection[str]]) -> None:
    """Demand `reasoning_content` on each turn with calls: unchanged, if the call was ours."""
    for message in messages:
        reasoning = message["reasoning_content"]
        for call in message["tool_calls"]:
            ours = issued.get(call["id"].text())
            # A call that came with no reasoning has none to compare.
            is_unknown = ours is None or "" in ours
            if not (reasoning.given if is_unknown else reasoning.optional_text() in (ours or ())):
                reasoning.reject(
                    "The `reasoning_content` in the thinking mode must be passed back to the API."
                )


def _check_model(request: Field, models: ModelTable) -> None:
    model = request["model"].text()
    facts = models.facts(model)
    effort = request["reasoning_effort"]
    if facts.responses_only:
        raise RejectedError(
            "This model is only supported in v1/responses and not in v1/chat/completions.",
            status=404,
            param="model",
        )
    rules.check_effort(effort, model, facts.efforts)
    rules.check_sampling(request, effort, facts.takes_sampling)
    if request["tools"].value and not facts.takes_chat_tools(effort.optional_text()):
        effort.reject(
            f"Function tools with reasoning_effort are not supported for {model} in "
            "/v1/chat/completions. Please use /v1/responses instead."
        )
    if facts.reasoning and request["max_tokens"].given:
        rules.reject_unsupported(request["max_tokens"], " Use 'max_completion_tokens' instead.")


def _check_parameters(request: Field) -> None:
    for name, needs in [
        ("stream_options", "stream"),
        ("tool_choice", "tools"),
        ("parallel_tool_calls", "tools"),
    ]:
        if request[name].given and not request[needs].value:
            request[name].reject(f"'{name}' is only allowed when '{needs}' is specified.")
    request["max_tokens"].check_minimum(1)
    request["max_completion_tokens"].check_minimum(1)
    for tool in request["tools"]:
        rules.check_function(tool[tool["type"].one_of(("function", "custom"))].required())
    if request["response_format"]["type"].value == "json_schema":
        rules.check_output_format(request["response_format"]["json_schema"].required())


def _check_messages(messages: Field) -> None:
    messages.check_not_empty()
    seen: set[str] = set()
    waiting: set[str] = set()
    for message in messages:
        role = message["role"].one_of(_PART_TYPES)
        if role != "assistant" or message["content"].given:
            rules.check_content(message["content"], _PART_TYPES[role])
        if role == "tool":
            call_id = message["tool_call_id"].identifier(_LONGEST_CALL_ID)
            if call_id not in waiting:
                message["role"].reject(
                    "Invalid parameter: messages with role 'tool' must be a response to a "
                    f"preceding message with 'tool_calls'. No call '{call_id}' is waiting."
                )
            waiting.remove(call_id)
            continue
        _check_answered(messages, waiting)
        if role == "assistant":
            waiting = _check_assistant(message, seen)
    _check_answered(messages, waiting)


def _check_assistant(message: Field, seen: set[str]) -> set[str]:
    """Return the ids of its calls."""
    message["tool_calls"].check_not_empty()
    if not any(message[name].value for name in ("content", "refusal", "tool_calls")):
        message["content"].reject("Invalid assistant message: content or tool_calls must be set.")
    ids = set()
    for call in message["tool_calls"]:
        call_id = call["id"].identifier(_LONGEST_CALL_ID)
        if call_id in seen:
            call["id"].reject(f"Invalid parameter: Duplicate value for tool call id '{call_id}'.")
        seen.add(call_id)
        ids.add(call_id)
        kind = call["type"].one_of(("function", "custom"))
        rules.check_name(call[kind]["name"])
        if kind == "function":
            rules.check_arguments(call[kind]["arguments"])
        else:
            call[kind]["input"].text()
    return ids


def _check_answered(messages: Field, waiting: set[str]) -> None:
    if waiting:
        messages.reject(
            "An assistant message with 'tool_calls' must be followed by tool messages responding "
            "to each 'tool_call_id'. The following tool_call_ids did not have response messages: "
            + ", ".join(sorted(waiting))
        )
