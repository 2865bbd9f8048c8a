"""A request's `tools` and `tool_choice`."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import msgspec
from msgspec import Raw

from turnwire._endpoints.from_wire import Tags, WireFault, decode, each, is_given, member, missing
from turnwire._vocabulary.tools import ToolSpec
from turnwire.gateway._context import RequestContext
from turnwire.gateway._frontend import Services
from turnwire.gateway._request import Toolset, tool_name
from turnwire_schemas.open_responses import accept

if TYPE_CHECKING:
    from turnwire_schemas.responses.write import CustomToolParamFormat


def read_tools(
    wire: accept.CreateResponseBody, services: Services, context: RequestContext
) -> Toolset:
    tools, limit = Toolset(), services.settings["max_items"]
    left_out: set[str] = set()
    for raw, at in each(wire.tools, "tools", limit):
        kind = decode(raw, Tags, at).type
        if kind and kind not in accept.RESPONSES_TOOL_PARAM:
            hosted = decode(raw, dict[str, object], at)
            is_allowed = kind in services.policy.hosted_tools
            services.policy.check_raw(hosted, at, is_sent=is_allowed)
            if is_allowed:
                tools.hosted.append(hosted)
            else:
                left_out.add(kind)
        elif isinstance(
            tool := member(raw, accept.RESPONSES_TOOL_PARAM, at), accept.NamespaceToolParam
        ):
            tool_name(tool.name, f"{at}.name")
            for inner, inner_at in each(tool.tools, f"{at}.tools", limit):
                nested = member(inner, accept.NAMESPACE_TOOL_PARAM_TOOL, inner_at)
                tools.add(_spec(nested, tool, inner_at), inner_at)
        else:
            tools.add(_spec(tool, None, at), at)
    if left_out:
        names = ", ".join(repr(kind[:64]) for kind in sorted(left_out)[:10])
        context.notice(
            "tool_dropped",
            f"Hosted tools ({names}) were left out",
            "they would run on the account that all tokens share",
            "To allow one, add it to gateway.allow.hosted_tools.",
        )
    if is_given(wire.tool_choice):
        _choose(wire.tool_choice, tools, left_out, limit)
    return tools


def _spec(
    tool: accept.NamespaceToolParamTool, group: accept.NamespaceToolParam | None, at: str
) -> ToolSpec:
    is_function = isinstance(tool, accept.FunctionToolParam)
    return ToolSpec(
        tool_name(tool.name, f"{at}.name"),
        description=tool.description,
        parameters=tool.parameters if isinstance(tool, accept.FunctionToolParam) else None,
        strict=isinstance(tool, accept.FunctionToolParam) and bool(tool.strict),
        kind="function" if is_function else "custom",
        format=_grammar(tool.format, at) if isinstance(tool, accept.CustomToolParam) else None,
        namespace=group.name if group else None,
        namespace_description=group.description if group else None,
    )


def _grammar(format: accept.CustomToolParamFormat | None, at: str) -> CustomToolParamFormat | None:
    if format is None or format.type == "text":
        return None
    if format.syntax is None or format.definition is None:
        raise missing(f"{at}.format.{'syntax' if format.syntax is None else 'definition'}")
    return cast("CustomToolParamFormat", msgspec.to_builtins(format))


def _choose(raw: Raw, tools: Toolset, left_out: set[str], limit: int) -> None:
    at = "tool_choice"
    if not isinstance(value := decode(raw, object, at), dict):
        return tools.choose(value)
    kind = decode(raw, Tags, at).type
    if any(hosted["type"] == kind for hosted in tools.hosted):
        tools.hosted_choice = value
    elif kind in left_out:
        raise WireFault(at, "tool_choice forces a hosted tool that this gateway does not allow.")
    elif isinstance(choice := member(raw, accept.TOOL_CHOICE_PARAM, at), accept.AllowedToolsParam):
        names = [
            member(entry, accept.SPECIFIC_TOOL_CHOICE_PARAM, entry_at).name
            for entry, entry_at in each(choice.tools, f"{at}.tools", limit)
        ]
        tools.restrict(names, choice.mode or "auto")
    else:
        tools.force(choice.name)
    return None
