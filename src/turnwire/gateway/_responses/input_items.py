"""A request's `input` as messages."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import assert_never

from msgspec import Raw

from turnwire._vocabulary.errors import ProtocolError
from turnwire._vocabulary.messages import (
    AssistantMessage,
    Message,
    OpaqueMessage,
    SystemMessage,
    ToolResult,
    UserMessage,
)
from turnwire._vocabulary.parts import OpaqueItem, Part, Refusal, Text, ToolCall
from turnwire.gateway._context import RequestContext
from turnwire.gateway._decoding import Tags, decode, each, member, unknown_tag
from turnwire.gateway._failure import invalid, missing
from turnwire.gateway._frontend import Services
from turnwire.gateway._responses.sealing import Seal
from turnwire_schemas.open_responses import accept

# Clients label text by its role or by its direction, so either kind is taken for any role.
_TEXT: Mapping[str, type[accept.InputTextContentParam | accept.OutputTextContentParam]] = {
    "input_text": accept.InputTextContentParam,
    "output_text": accept.OutputTextContentParam,
}
_SAID: Mapping[
    str, type[accept.InputTextContentParam | accept.AssistantMessageItemParamContentItem]
]
_SAID = {**_TEXT, **accept.ASSISTANT_MESSAGE_ITEM_PARAM_CONTENT_ITEM}
_SHOWN: Mapping[str, type[accept.OutputTextContentParam | accept.UserMessageItemParamContentItem]]
_SHOWN = {**_TEXT, **accept.USER_MESSAGE_ITEM_PARAM_CONTENT_ITEM}

_HOSTED_ITEM = re.compile(r"(mcp)_\w+|(\w+?)(?:_call_output|_call|_output)|[\w.-]+:[\w.-]+")
"""The items of hosted tools, with the tool's family, and the standard's vendor extensions."""


class InputReader:
    def __init__(self, services: Services, seal: Seal, context: RequestContext) -> None:
        self._policy = services.policy
        self._limit = services.settings["max_items"]
        self._seal = seal
        self._context = context
        self._messages: list[Message] = []
        self._said: list[Part] = []
        """The assistant's items since the last of any other, which make one message."""

    def read(self, input: str | list[Raw] | None) -> list[Message]:
        if isinstance(input, str):
            return [UserMessage(input)]
        for raw, at in each(input, "input", self._limit):
            tags = decode(raw, Tags, at)
            if tags.type == "message" or (tags.type is None and tags.role is not None):
                if tags.role is None or tags.role not in accept.ITEM_PARAM_BY_ROLE:
                    raise unknown_tag(at, "role", tags.role, accept.ITEM_PARAM_BY_ROLE)
                self._read_item(decode(raw, accept.ITEM_PARAM_BY_ROLE[tags.role], at), raw, at)
            elif tags.type is None and "id" not in decode(raw, dict[str, Raw], at):
                raise missing(f"{at}.role")
            elif (kind := tags.type or "item_reference") in accept.ITEM_PARAM:
                self._read_item(decode(raw, accept.ITEM_PARAM[kind], at), raw, at)
            else:
                self._read_hosted(kind, raw, at)
        self._end_said()
        return self._messages

    def _read_item(self, item: accept.ItemParam, raw: Raw, at: str) -> None:
        match item:
            case accept.UserMessageItemParam():
                parts = self._user_parts(item.content, f"{at}.content")
                if parts is None:
                    self._pass_on(raw, at)
                else:
                    self._add(UserMessage(*parts))
            case accept.AssistantMessageItemParam():
                self._read_assistant(item, f"{at}.content")
            case accept.SystemMessageItemParam() | accept.DeveloperMessageItemParam():
                self._add(SystemMessage(self._text(item.content, f"{at}.content"), role=item.role))
            case accept.FunctionCallItemParam():
                call = ToolCall(item.call_id, item.name, item.arguments, namespace=item.namespace)
                self._said.append(call)
            case accept.CustomToolCallItemParam():
                call = ToolCall(item.call_id, item.name, item.input, namespace=item.namespace)
                self._said.append(replace(call, kind="custom"))
            case accept.FunctionCallOutputItemParam() | accept.CustomToolCallOutputItemParam():
                parts = self._user_parts(item.output, f"{at}.output")
                if parts is None:
                    message = "A tool's output cannot hold a file_id. Send the file inline."
                    raise invalid(f"{at}.output", message, "id_not_allowed")
                self._add(ToolResult(item.call_id, parts or ""))
            case accept.ReasoningItemParam():
                self._read_reasoning(item)
            case accept.ItemReferenceParam():
                self._policy.check_upstream_id(at)
                self._add(OpaqueMessage({"type": "item_reference", "id": item.id}))
            case accept.CompactionSummaryItemParam():
                self._leave_out("compaction", "this gateway did not make it")
            case _:
                assert_never(item)

    def _read_assistant(self, item: accept.AssistantMessageItemParam, at: str) -> None:
        if isinstance(item.content, str):
            self._said.append(Text(item.content, phase=item.phase))
            return
        for raw, part_at in each(item.content, at, self._limit):
            part = member(raw, _SAID, part_at)
            if isinstance(part, accept.RefusalContentParam):
                self._said.append(Refusal(part.refusal))
            else:
                self._said.append(Text(part.text, phase=item.phase))

    def _read_reasoning(self, item: accept.ReasoningItemParam) -> None:
        part = self._seal.unseal(item.encrypted_content or "")
        if part is None:
            why = "its encrypted_content is missing, or was not sealed here for this token"
            remedy = "Send reasoning items back as they came, with the same token."
            return self._context.notice("reasoning_dropped", "Reasoning was left out", why, remedy)
        text = "".join(entry.text for entry in item.content or ())
        summary = tuple(entry.text for entry in item.summary or ())
        return self._said.append(
            replace(part, text=text or part.text, summary=summary or part.summary)
        )

    def _read_hosted(self, kind: str, raw: Raw, at: str) -> None:
        found = _HOSTED_ITEM.fullmatch(kind) if len(kind) <= 64 else None
        if found is None:
            raise unknown_tag(at, "type", kind, {"message": None, **accept.ITEM_PARAM})
        family = found[1] or found[2] or kind
        is_allowed = any(f"{tool}_".startswith(f"{family}_") for tool in self._policy.hosted_tools)
        item = decode(raw, dict[str, object], at)
        self._policy.check_raw(item, at, is_sent=is_allowed)
        if not is_allowed:
            self._leave_out(kind, "its tool is not in gateway.allow.hosted_tools")
        elif kind.endswith(("_output", "_response")):
            self._add(OpaqueMessage(item))
        else:
            from turnwire._endpoints.responses.pending import pending_id

            try:
                waits_for = pending_id(raw, kind)
            except ProtocolError:
                raise missing(f"{at}.{'call_id' if kind.endswith('_call') else 'id'}") from None
            self._said.append(OpaqueItem(type=kind, item=item, pending_id=waits_for))

    def _user_parts(self, content: str | list[Raw], at: str) -> list[Part] | None:
        """Return a user's or tool's parts, or None if one is a file id, which has no such form."""
        if isinstance(content, str):
            return [Text(content)]
        parts = [
            self._part(member(raw, _SHOWN, part_at), part_at)
            for raw, part_at in each(content, at, self._limit)
        ]
        return list(filter(None, parts)) if all(parts) else None

    def _part(
        self, part: accept.OutputTextContentParam | accept.UserMessageItemParamContentItem, at: str
    ) -> Part | None:
        if isinstance(part, accept.InputTextContentParam | accept.OutputTextContentParam):
            return Text(part.text)
        is_image = isinstance(part, accept.InputImageContentParamAutoParam)
        self._policy.check_taken("images" if is_image else "files", at)
        if part.file_id:
            self._policy.check_upstream_id(at)
            return None
        if isinstance(part, accept.InputImageContentParamAutoParam):
            if not part.image_url:
                raise missing(f"{at}.image_url")
            return self._policy.image(part.image_url, part.detail, at)
        if part.file_url:
            return self._policy.file_at(part.file_url, part.filename, at)
        if part.file_data is None:
            raise missing(f"{at}.file_data")
        return self._policy.file(part.file_data, part.filename, at)

    def _text(self, content: str | list[Raw], at: str) -> str:
        if isinstance(content, str):
            return content
        parts = each(content, at, self._limit)
        return "\n\n".join(member(raw, _TEXT, part_at).text for raw, part_at in parts)

    def _pass_on(self, raw: Raw, at: str) -> None:
        item = decode(raw, dict[str, object], at)
        self._policy.check_raw(item, at, is_sent=True)
        self._add(OpaqueMessage({"role": "user", "content": item["content"]}))

    def _leave_out(self, kind: str, why: str) -> None:
        what = f"A {kind!r} item was left out"
        self._context.notice("item_dropped", what, why, "There is nothing to do.")

    def _add(self, message: Message) -> None:
        self._end_said()
        self._messages.append(message)

    def _end_said(self) -> None:
        if self._said:
            self._messages.append(AssistantMessage(*self._said))
            self._said = []
