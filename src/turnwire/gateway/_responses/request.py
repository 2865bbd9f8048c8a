"""An Open Responses request in the SDK's vocabulary."""

from __future__ import annotations

from typing import cast

from turnwire._endpoints.from_wire import is_given, member, missing, unsupported
from turnwire._vocabulary.options import Options, OutputSchema
from turnwire.gateway._context import RequestContext
from turnwire.gateway._frontend import Services
from turnwire.gateway._request import Request, given_options, model_name, token_limit
from turnwire.gateway._responses.input_items import InputReader
from turnwire.gateway._responses.sealing import Seal
from turnwire.gateway._responses.tools import read_tools
from turnwire_schemas.open_responses import accept

_LOGPROBS = "message.output_text.logprobs"
_ALWAYS_INCLUDED = "reasoning.encrypted_content"


def read_request(
    wire: accept.CreateResponseBody, services: Services, seal: Seal, context: RequestContext
) -> Request:
    model = model_name(wire.model)
    if wire.background:
        raise unsupported("background", "There is no background mode. Use stream instead.")
    if wire.conversation:
        raise unsupported("conversation", "Send the history, or use previous_response_id.")
    if wire.prompt:
        raise unsupported("prompt", "There are no stored prompts. Send instructions instead.")
    if wire.input in (None, []) and not wire.previous_response_id:
        raise missing("input")
    if wire.top_logprobs or _LOGPROBS in (wire.include or ()):
        why = "the gateway does not carry them"
        context.notice(
            "parameter_dropped", "Logprobs were left out", why, "There is nothing to do."
        )
    request = Request(
        model=model,
        stream=bool(wire.stream),
        user=wire.user,
        instructions=wire.instructions,
        messages=InputReader(services, seal, context).read(wire.input),
        messages_param="input",
        tools=read_tools(wire, services, context),
        options=_options(wire),
        safety_identifier=wire.safety_identifier,
    )
    if wire.text and is_given(wire.text.format):
        _set_format(
            member(wire.text.format, accept.TEXT_FORMAT_PARAM, "text.format", "json_schema"),
            request,
        )
    if extra := _responses_params(wire, has_hosted_tools=bool(request.tools.hosted)):
        request.options.update(cast("Options", {"responses_params": extra}))
    return request


def _options(wire: accept.CreateResponseBody) -> Options:
    reasoning = wire.reasoning or accept.ReasoningParam()
    options: Options = {
        "temperature": wire.temperature,
        "top_p": wire.top_p,
        "presence_penalty": wire.presence_penalty,
        "frequency_penalty": wire.frequency_penalty,
        "parallel_tool_calls": wire.parallel_tool_calls,
        "max_output_tokens": token_limit(wire.max_output_tokens, "max_output_tokens"),
        "effort": reasoning.effort,
        "summary": reasoning.summary,
        "verbosity": wire.text.verbosity if wire.text else None,
        "prompt_cache_key": wire.prompt_cache_key,
    }
    # The set of tiers is the upstream's to judge.
    return given_options(cast("Options", {**options, "service_tier": wire.service_tier}))


def _set_format(format: accept.TextFormatParam, request: Request) -> None:
    request.json_mode = isinstance(format, accept.JsonObjectResponseFormat)
    if isinstance(format, accept.JsonSchemaResponseFormatParam):
        if format.schema is None:
            raise missing("text.format.schema")
        request.options["output_schema"] = OutputSchema(
            format.schema,
            name=format.name or "output",
            description=format.description,
            strict=bool(format.strict),
        )


def _responses_params(
    wire: accept.CreateResponseBody, *, has_hosted_tools: bool
) -> dict[str, object]:
    params: dict[str, object] = {}
    if wire.truncation == "auto":
        params["truncation"] = wire.truncation
    if has_hosted_tools:
        if wire.max_tool_calls is not None:
            params["max_tool_calls"] = wire.max_tool_calls
        if wanted := set(wire.include or ()) - {_LOGPROBS, _ALWAYS_INCLUDED}:
            params["include"] = sorted(wanted)
    return params
