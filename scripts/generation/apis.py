"""Which packages are generated, from which document, starting at which schemas."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Side: TypeAlias = Literal["write", "read", "accept", "emit"]


@dataclass(frozen=True, slots=True)
class Api:
    """One generated package."""

    name: str
    title: str
    source: str
    request: tuple[str, ...]
    answer: tuple[str, ...]
    sides: tuple[Side, ...] = ("write", "read", "accept", "emit")
    unnamed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Roots that upstream does not name, with the keys that lead to each."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """Enums whose values `read` lists, by the name of the constant."""

    def roots(self, side: Side) -> tuple[str, ...]:
        """Return the schemas from which a side's module is reached."""
        return self.request if side in ("write", "accept") else self.answer


APIS = (
    Api(
        name="responses",
        title="OpenAI's Responses API",
        source="openai",
        request=("CreateResponse",),
        answer=("Response", "ResponseStreamEvent", "ErrorResponse"),
        constants={"RESPONSE_ERROR_CODES": "ResponseErrorCode"},
    ),
    Api(
        name="chat",
        title="OpenAI's Chat Completions API",
        source="openai",
        request=("CreateChatCompletionRequest",),
        answer=(
            "CreateChatCompletionResponse",
            "CreateChatCompletionStreamResponse",
            "ErrorResponse",
        ),
    ),
    Api(
        name="open_responses",
        title="the Open Responses standard",
        source="open-responses",
        request=("CreateResponseBody",),
        answer=("ResponseResource", "ResponseStreamEvent"),
        sides=("accept", "emit"),
        unnamed={
            "ResponseStreamEvent": (
                *("paths", "/responses", "post", "responses", "200"),
                *("content", "text/event-stream", "schema"),
            )
        },
    ),
)
SOURCES = tuple(dict.fromkeys(api.source for api in APIS))
