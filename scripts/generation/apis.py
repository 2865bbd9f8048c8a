"""Which packages are generated, from which document, starting at which schemas."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Side: TypeAlias = Literal["write", "read", "accept", "emit"]


REQUEST = ("requestBody", "content", "application/json", "schema")
BODY = ("responses", "200", "content", "application/json", "schema")
STREAM = ("responses", "200", "content", "text/event-stream", "schema")


@dataclass(frozen=True, slots=True)
class Root:
    """A schema that a whole body or event has."""

    name: str
    label: str
    """What the drift report calls it."""
    keys: tuple[str, ...] = ()
    """Where the operation has it, for when upstream does not use our name."""


@dataclass(frozen=True, slots=True)
class Api:
    """One generated package."""

    name: str
    title: str
    source: str
    path: str
    request: Root
    answers: tuple[Root, ...]
    hand_written: str
    """The folder under src/turnwire whose code handles this API's events and items."""
    sides: tuple[Side, ...] = ("write", "read", "accept", "emit")
    constants: Mapping[str, str] = field(default_factory=dict)
    """Enums whose values `read` lists, by the name of the constant."""

    other_requests: tuple[Root, ...] = ()
    other_answers: tuple[Root, ...] = ()
    """Those of compaction and WebSocket mode, which an older document may lack."""

    def roots(self, side: Side | None, *documents: Container[str]) -> tuple[Root, ...]:
        """Return the roots of one side's module, or of them all, as far as the documents go."""

        def present(roots: tuple[Root, ...]) -> list[Root]:
            return [root for root in roots if all(root.name in one for one in documents)]

        requests = (self.request, *present(self.other_requests))
        answers = (*self.answers, *present(self.other_answers))
        if side is None:
            return (self.request, *answers, *requests[1:])
        return requests if side in ("write", "accept") else answers


APIS = (
    Api(
        name="responses",
        title="OpenAI's Responses API",
        source="openai",
        path="/responses",
        request=Root("CreateResponse", "request", REQUEST),
        answers=(
            Root("Response", "response", BODY),
            Root("ResponseStreamEvent", "event", STREAM),
            Root("ErrorResponse", "failure"),
        ),
        hand_written="_endpoints/responses",
        constants={"RESPONSE_ERROR_CODES": "ResponseErrorCode"},
        other_requests=(
            Root("CompactResponseMethodPublicBody", "compact"),
            Root("ResponsesClientEventResponseCreate", "response.create"),
        ),
        other_answers=(
            Root("CompactResource", "compacted"),
            Root("ResponseWsError", "socket error"),
        ),
    ),
    Api(
        name="chat",
        title="OpenAI's Chat Completions API",
        source="openai",
        path="/chat/completions",
        request=Root("CreateChatCompletionRequest", "request", REQUEST),
        answers=(
            Root("CreateChatCompletionResponse", "completion", BODY),
            Root("CreateChatCompletionStreamResponse", "chunk", STREAM),
            Root("ErrorResponse", "failure"),
        ),
        hand_written="_endpoints/chat",
    ),
    Api(
        name="open_responses",
        title="the Open Responses standard",
        source="open-responses",
        path="/responses",
        request=Root("CreateResponseBody", "request", REQUEST),
        answers=(
            Root("ResponseResource", "response", BODY),
            Root("ResponseStreamEvent", "event", STREAM),
        ),
        hand_written="gateway",
        sides=("accept", "emit"),
        other_requests=(
            Root("CompactResponseMethodPublicBody", "compact"),
            Root("WebSocketResponseCreateEvent", "response.create"),
        ),
        other_answers=(
            Root("CompactResource", "compacted"),
            Root("WebSocketErrorEvent", "socket error"),
        ),
    ),
)
SOURCES = tuple(dict.fromkeys(api.source for api in APIS))
