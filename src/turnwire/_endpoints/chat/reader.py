"""Reading a Chat body or stream. A whole message is read as one large delta."""

from __future__ import annotations

from dataclasses import replace

from msgspec import Raw

from turnwire._endpoints.chat.calls import Calls
from turnwire._endpoints.chat.lowering import flat_name
from turnwire._endpoints.chat.reasoning import ReasoningFields
from turnwire._endpoints.chat.stop_reason import FAILED_REASONS, stop_reason
from turnwire._endpoints.chat.usage import read_usage
from turnwire._endpoints.draft import Draft, OpenPart
from turnwire._endpoints.exchange import Prompt, ReportedFailure, holds_error
from turnwire._vocabulary.errors import ProtocolError
from turnwire._vocabulary.parts import Citation, Reasoning, Refusal, Text
from turnwire._vocabulary.reply import Usage
from turnwire._vocabulary.wire import decode, read_wire
from turnwire_schemas.chat import read

_REASONING_RANK, _TEXT_RANK, _REFUSAL_RANK = range(3)
_NULL = Raw(b"null")


class ChatReader:
    def __init__(self, prompt: Prompt, draft: Draft) -> None:
        self.is_complete = self.is_over = False
        self._draft = draft
        self._calls = Calls(draft, {flat_name(spec): spec for spec in prompt.tools})
        self._is_streamed = True
        self._has_choice = False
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
        if not chunk.choices and chunk.object == "error":
            raise ReportedFailure(data)
        for choice in chunk.choices or ():
            if choice.index and (self._is_streamed or self._has_choice):
                continue  # only the first of several answers is read
            message = (choice.delta or choice.message) if self._is_streamed else choice.message
            if message is not None:
                self._has_choice = True
                self._read_message(message)
            if choice.usage or choice.error:
                self._account(choice.usage, choice.error)
            if reason := choice.finish_reason:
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
        if usage and (counts := read_usage(usage)) != Usage():
            self._draft.usage = counts
        if holds_error(error):
            raise ReportedFailure(error)

    def _read_message(self, message: read.ChatCompletionResponseMessage) -> None:
        if message.reasoning_content or message.reasoning or message.reasoning_details:
            self._think(self._fields.add(message))
        if isinstance(content := message.content, str):
            if content:
                self._write_text(content)
        elif content:
            self._read_parts(content)
        if message.refusal:
            self._end_reasoning()
            self._refusal = self._refusal or self._draft.start(Refusal(""), _REFUSAL_RANK)
            self._refusal.write(message.refusal)
        if message.tool_calls:
            self._end_reasoning()
            for fragment in message.tool_calls:
                self._calls.add(fragment, is_whole=not self._is_streamed)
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
            elif part is not None and part.text:
                self._write_text(part.text)

    def _write_text(self, text: str) -> None:
        if self._text is None:
            self._end_reasoning()
            self._text = self._draft.start(Text(""), _TEXT_RANK)
        self._text.write(text)

    def _think(self, text: str) -> None:
        if self._reasoning is None:
            start = Reasoning(origin=self._draft.origin)
            self._reasoning = self._draft.start(start, _REASONING_RANK)
        self._draft.think(self._reasoning, text, "raw")

    def _end_reasoning(self) -> None:
        """Chat marks no end, so the answer's start is one. Later reasoning is a part of its own."""
        if self._reasoning is not None and isinstance(part := self._reasoning.so_far(), Reasoning):
            item = self._fields.item(is_streamed=self._is_streamed)
            self._draft.end(self._reasoning, replace(part, item=item))
            self._reasoning, self._fields = None, ReasoningFields()
