"""Reading a Chat body or stream. A whole message is read as one large delta."""

from __future__ import annotations

from dataclasses import replace

from msgspec import Raw, structs

from turnwire._endpoints.chat.calls import Calls
from turnwire._endpoints.chat.lowering import flat_name
from turnwire._endpoints.chat.reasoning import ReasoningFields
from turnwire._endpoints.chat.stop_reason import FAILED_REASONS, stop_reason
from turnwire._endpoints.chat.usage import read_usage
from turnwire._endpoints.draft import NO_USAGE, Draft, OpenPart
from turnwire._endpoints.exchange import Prompt, ReportedFailure, holds_error
from turnwire._vocabulary.errors import ProtocolError
from turnwire._vocabulary.json_text import parse_json
from turnwire._vocabulary.options import Options
from turnwire._vocabulary.parts import Citation, Reasoning, Refusal, Text
from turnwire._vocabulary.wire import decode, decode_optional, read_wire
from turnwire_schemas.chat import read

_REASONING_RANK, _TEXT_RANK, _REFUSAL_RANK = range(3)
_NULL = Raw(b"null")


class ChatReader:
    def __init__(self, prompt: Prompt, draft: Draft) -> None:
        self.is_complete = self.is_over = False
        self._draft = draft
        self._calls = Calls(draft, {flat_name(spec): spec for spec in prompt.tools})
        self._has_several = _asks_for_several(prompt.options)
        self._whole: read.ChatCompletionResponseMessage | None = None
        self._is_streamed = True
        self._has_choice = self._has_thought = False
        self._finish_reason: str | None = None
        self._text: OpenPart | None = None
        self._refusal: OpenPart | None = None
        self._reasoning: OpenPart | None = None
        self._fields = ReasoningFields()
        self._citations: list[Citation] = []

    def read_body(self, data: bytes) -> None:
        self._is_streamed = False
        self._read(decode(data, read.CreateChatCompletionResponse), data)
        self.is_complete = self.is_over = True

    def read_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.is_complete = self.is_over = True
        else:
            self._read(decode(data, read.CreateChatCompletionStreamResponse), data)

    def finish(self) -> None:
        if not self._has_choice and not (self._is_streamed and self._finish_reason):
            raise ProtocolError("The server's answer is not a completion: it has no message.")
        if self._whole is not None:
            self._read_message(self._not_streamed(self._whole), is_whole=True)
        self._end_reasoning()
        if self._text is not None:
            self._text.part = Text("", citations=tuple(self._citations))
            self._draft.end(self._text)
        if self._refusal is not None:
            self._draft.end(self._refusal)
        self._calls.finish()
        self._draft.stop_reason = stop_reason(self._finish_reason, self._draft.has_calls)

    def _read(
        self,
        chunk: read.CreateChatCompletionResponse | read.CreateChatCompletionStreamResponse,
        data: bytes,
    ) -> None:
        draft = self._draft
        draft.wire = chunk
        draft.model = chunk.model or draft.model
        if chunk.x_groq is not None:
            self._account(chunk.x_groq.usage, chunk.x_groq.error)
        if chunk.error or (chunk.usage and chunk.usage != _NULL):
            self._account(chunk.usage, Raw())
            if holds_error(chunk.error):
                raise ReportedFailure(data)
        choices = chunk.choices or ()
        if not choices and (chunk.object == "error" or chunk.message or chunk.detail):
            raise ReportedFailure(data)
        for choice in choices:
            # Only the first of several answers is read. Alone, an index may just count the chunks.
            if choice.index and (self._has_several or len(choices) > 1):
                continue
            if choice.delta is not None:
                self._has_choice = True
                self._read_message(choice.delta, is_whole=False)
            if choice.message is not None:
                self._has_choice = True
                self._whole = choice.message
            if choice.usage or choice.error:
                self._account(choice.usage, choice.error)
            if choice.finish_reason:
                reason = choice.finish_reason.lower()
                if reason in FAILED_REASONS:
                    raise ReportedFailure(
                        b"{}", f"The completion ended with the reason {reason!r}."
                    )
                # A later "stop" must not hide that the answer was cut off.
                if self._finish_reason not in ("length", "content_filter"):
                    self._finish_reason = reason
                self.is_complete = True

    def _account(self, usage: Raw, error: Raw) -> None:
        # Counts are running totals, and some servers follow them with empty ones.
        if usage and (counts := read_usage(usage)) != NO_USAGE:
            self._draft.usage = counts
        if holds_error(error):
            raise ReportedFailure(error)

    def _not_streamed(
        self, message: read.ChatCompletionResponseMessage
    ) -> read.ChatCompletionResponseMessage:
        """Some streams repeat their deltas as a whole message, and some have only that."""
        if self._has_thought:
            message = structs.replace(
                message, reasoning_content=None, reasoning=None, reasoning_details=None
            )
        return structs.replace(
            message,
            content=None if self._text else message.content,
            refusal=None if self._refusal else message.refusal,
            tool_calls=None if self._calls else message.tool_calls,
            annotations=None if self._citations else message.annotations,
        )

    def _read_message(self, message: read.ChatCompletionResponseMessage, *, is_whole: bool) -> None:
        if message.reasoning_content or message.reasoning or message.reasoning_details:
            self._think(self._fields.add(message))
        if isinstance(content := message.content, str):
            if content:
                self._write_text(content)
        elif content:
            self._read_parts(content)
        if message.refusal:
            self._write_refusal(message.refusal)
        if message.tool_calls:
            self._end_reasoning()
            for fragment in message.tool_calls:
                self._calls.add(fragment, is_whole=is_whole)
        elif (old := message.function_call) and (old.name or old.arguments):
            function = read.ChatCompletionMessageToolCallFunction(
                name=old.name, arguments=old.arguments
            )
            self._calls.add(read.ChatCompletionMessageToolCall(function=function), is_whole=False)
        for note in message.annotations or ():
            if web := note.url_citation:
                self._citations.append(
                    Citation(
                        type="url_citation",
                        url=web.url,
                        title=web.title,
                        start=web.start_index,
                        end=web.end_index,
                    )
                )

    def _read_parts(self, content: list[Raw]) -> None:
        for raw in content:
            part = read_wire(raw, read.CHAT_COMPLETION_CONTENT_PART)
            if isinstance(part, read.ChatCompletionThinkingPart):
                if text := "".join(entry.text or "" for entry in part.thinking or ()):
                    self._fields.add_thinking(text)
                    self._think(text)
            elif isinstance(part, read.ChatCompletionRefusalPart):
                self._write_refusal(part.refusal or "")
            elif said := _text_of(raw):
                self._write_text(said)

    def _write_refusal(self, text: str) -> None:
        self._end_reasoning()
        self._refusal = self._refusal or self._draft.start(Refusal(""), _REFUSAL_RANK)
        self._refusal.write(text)

    def _write_text(self, text: str) -> None:
        if self._text is None:
            self._end_reasoning()
            self._text = self._draft.start(Text(""), _TEXT_RANK)
        self._text.write(text)

    def _think(self, text: str) -> None:
        if self._reasoning is None:
            self._has_thought = True
            start = Reasoning(origin=self._draft.origin)
            self._reasoning = self._draft.start(start, _REASONING_RANK)
        self._draft.think(self._reasoning, text, "raw")

    def _end_reasoning(self) -> None:
        """Chat marks no end, so the answer's start is one. Later reasoning is a part of its own."""
        if self._reasoning is not None and isinstance(part := self._reasoning.so_far(), Reasoning):
            item = self._fields.item(is_streamed=self._is_streamed)
            self._draft.end(self._reasoning, replace(part, item=item))
            self._reasoning, self._fields = None, ReasoningFields()


def _asks_for_several(options: Options) -> bool:
    extras = (options.get("chat_params"), options.get("extra_body"))
    return any(extra.get("n") not in (None, 1) for extra in extras if extra)


def _text_of(raw: Raw) -> str | None:
    """Return the text of a content part, which may be a bare string."""
    if part := decode_optional(raw, read.ChatCompletionTextPart):
        return part.text if part.type in (None, "text", "output_text") else None
    return text if isinstance(text := parse_json(raw), str) else None
