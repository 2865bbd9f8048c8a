"""What a refusal says about a server that no table knows.

Only what turnwire added, or what just tunes a call, is ever given up.
"""

from __future__ import annotations

from msgspec import structs

from turnwire._capabilities.servers import ServerProfile
from turnwire._client.plan import Plan
from turnwire._endpoints.notices import Notices
from turnwire._transport.failures.error_wording import (
    demands_alternating_roles,
    names_unknown_field,
)
from turnwire._vocabulary.errors import APIError, ContextOverflowError, InvalidRequestError

_OTHER_SPELLING = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_FIELDS = ("include", "stream_options", "prompt_cache_key", *_OTHER_SPELLING)


def amend_profile(error: APIError, plan: Plan, notices: Notices) -> ServerProfile | None:
    """Return the profile that the server seems to have, if that is not the plan's."""
    if not isinstance(error, InvalidRequestError) or isinstance(error, ContextOverflowError):
        return None
    server = plan.prompt.route.server
    changes: dict[str, object] = {}

    def note(what: str) -> None:
        remedy = "This client remembers that. To spare the first request, set it in a profile."
        notices.add(
            "field_refused", f"The request was sent again {what}", "the server refused it", remedy
        )

    for field in _FIELDS:
        if field in plan.body and names_unknown_field(field, error.param, error.message):
            if other := _OTHER_SPELLING.get(field):
                changes["output_limit"] = other
            else:
                changes[field] = False
            note(f"with {other} for {field}" if other else f"without {field}")
    if (
        "messages" in plan.body
        and not server.alternate_roles
        and demands_alternating_roles(error.message)
    ):
        changes["alternate_roles"] = True
        note("with roles that alternate")
    return structs.replace(server, **changes) if changes else None
