"""What a server's failure means, in whichever words it comes."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass

from turnwire._vocabulary.errors import (
    APIError,
    AuthError,
    ContextOverflowError,
    InvalidRequestError,
    ProtocolError,
    QuotaError,
    RateLimitError,
    ServerError,
)
from turnwire._vocabulary.json_text import dump_json, mend_surrogates, parse_json
from turnwire._vocabulary.wire import convert
from turnwire_schemas.responses.read import RESPONSE_ERROR_CODES, ErrorObject

_Kind = type[APIError]

# For a `code` or a `type`, in lower case and without separators.
_NAMES: tuple[tuple[str, _Kind], ...] = (
    (
        "context(length|window|size|overflow|limit)|(prompt|input)too(long|large)|toomanytokens$"
        "|maxprompt",
        ContextOverflowError,
    ),
    ("quota|billing|credit|balance|paymentrequired|(usage|spend(ing)?)limit", QuotaError),
    ("^(ratelimit(exceeded|ed|reached)?|toomanyrequests|slowdown)(error)?$", RateLimitError),
    (
        "^(invalidapikey|authentication|invalidauthentication|unauthorized|unauthenticated"
        "|permission(denied)?)(error)?$",
        AuthError,
    ),
    (
        "^((internal)?server|overloaded|engineoverloaded|serviceunavailable|vectorstoretimeout)"
        "(error)?$",
        ServerError,
    ),
    ("^(invalidrequest|badrequest|invalidargument|notfound)(error)?$", InvalidRequestError),
)
_OVERFLOW = re.compile(
    r"maximum (context|prompt|input|model) length|context (length|window|size|limit) (is |has been "
    r"|was )?exceeded|exceed\w* .{0,60}(context (length|window|size|limit)|max_model_len"
    r"|token limit of the model|model token limit|maximum number of (input )?tokens)"
    r"|(prompt|input|conversation)( is| was)? too (long|large)|longer than .{0,30}context"
    r"|too large for model with|reduce the length of the (messages|prompt|input)"
    r"|greater than the context length|context (overflow|length of only)|range of input length"
    r"|tokens \+ `max_new_tokens` must be|input tokens exceed|context_length_exceeded",
    re.IGNORECASE,
)
_QUOTA = re.compile(
    r"exceeded your current quota|insufficient[ _](account )?(balance|credits?|quota|funds)"
    r"|(credit )?balance is too low|(out of|more|all available|any) credits|spending limit"
    r"|billing hard limit",
    re.IGNORECASE,
)
# Gemini words a limit for each minute as a quota, and then says when to come back.
_RATE_LIMIT = re.compile(r"rate.?limit|too many requests|(retry|try again) in \d", re.IGNORECASE)
_AUTH = re.compile(r"(incorrect|invalid) api.key|api.key (is )?(not valid|invalid)", re.IGNORECASE)
_REFUSED_REASONING = re.compile(
    r"invalid_encrypted_content|encrypted.content.{0,200}(could not|invalid)|without its required"
    r"|(decrypt|verify).{0,30}encrypted.content|items are not persisted|item with id .{1,200} not "
    r"found|(corrupt\w*|invalid) .{0,20}signature|signature is (not |in)valid"
    r"|reasoning(_content|_details)?\W{0,3}(is )?(unsupported|not (permitted|allowed))",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_MESSAGE = 4000


@dataclass(slots=True)
class _Report:
    message: str = ""
    code: str | None = None
    type: str | None = None
    param: str | None = None
    number: int | None = None


def classify(data: bytes, status: int, fallback: str) -> APIError:
    """Turn an error body, event or object into an exception. This never raises."""
    report = _read(data)
    kind = _kind(report, status)
    message = mend_surrogates(report.message.strip()) or fallback
    return kind(message, status=status, code=report.code, param=report.param)


def is_error_report(data: bytes) -> bool:
    """Whether a body that is no answer is an error instead: flat, or wrapped in a list."""
    report = _read(data)
    return bool(report.message and (report.code or report.number or report.type))


def refuses_reasoning(error: APIError) -> bool:
    """Whether the request may pass without the reasoning that it replayed."""
    return bool(_REFUSED_REASONING.search(f"{error.code} {error.message}"))


def _kind(report: _Report, status: int) -> _Kind:
    by_status = _by_status(report.number or status)
    by_code = _by_name(report.code)
    if by_code is None and report.code in RESPONSE_ERROR_CODES:
        return InvalidRequestError
    by_type = _by_name(report.type)
    named = by_code or by_type
    if named not in (None, InvalidRequestError, ServerError):
        assert named is not None
        return named
    # "Invalid request" and "server error" are what servers say of everything, so look further.
    if by_type in (QuotaError, ContextOverflowError):
        return by_type
    is_limit = bool(_RATE_LIMIT.search(report.message))
    if _OVERFLOW.search(report.message) and not is_limit:
        return ContextOverflowError
    if _QUOTA.search(report.message) and not (is_limit and by_status is RateLimitError):
        return QuotaError
    if named is InvalidRequestError and by_status in (AuthError, QuotaError, RateLimitError):
        return by_status
    if named is not None:
        return named
    if status != 200 or report.code is None:
        if _AUTH.search(report.message):
            return AuthError
        if is_limit and by_status is not InvalidRequestError:
            return RateLimitError
    return by_status


def _by_name(name: str | None) -> _Kind | None:
    plain = re.sub(r"[^a-z]", "", (name or "").lower())
    return next((kind for pattern, kind in _NAMES if re.search(pattern, plain)), None)


def _by_status(status: int) -> _Kind:
    if status in (401, 403, 407):
        return AuthError
    if status == 402:
        return QuotaError
    if status == 429:
        return RateLimitError
    if 300 <= status < 400:
        return ProtocolError
    return InvalidRequestError if 400 <= status < 500 and status not in (408, 409) else ServerError


def _read(data: bytes) -> _Report:
    report = _Report()
    framed = re.search(rb"^data: ?(\{.*)", data, re.MULTILINE)
    try:
        _gather(parse_json(framed[1] if framed else data.removeprefix(b"\xef\xbb\xbf")), report)
    except (ValueError, RecursionError, ProtocolError):
        page = data[: 8 * _LONGEST_MESSAGE].decode(errors="replace")
        report.message = " ".join(html.unescape(re.sub(r"<[^<>]*>", " ", page)).split())[:500]
    report.message = report.message[:_LONGEST_MESSAGE]
    return report


def _gather(value: object, report: _Report, depth: int = 0) -> None:
    """Fill in the report from the outside in, so that the innermost error wins."""
    if isinstance(value, list) and value and depth < 5:
        return _gather(value[0], report, depth + 1)
    if not isinstance(value, dict) or depth >= 5:
        report.message = report.message or _as_text(value)
        return None
    found = convert(value, ErrorObject)
    report.message = _as_text(found.message) or _as_text(found.detail) or report.message
    if isinstance(found.type, str) and found.type not in ("", "error"):
        report.type = found.type[:200]
    if isinstance(found.param, str) and found.param:
        report.param = found.param[:200]
    for code in (found.status, found.code):
        if re.fullmatch(r"[45]\d\d", str(code), re.ASCII):
            report.number = int(str(code))
    if isinstance(found.code, str) and found.code and found.code != str(report.number):
        report.code = found.code[:200]
    if found.metadata and isinstance(found.metadata, dict):  # a router's note of the real cause
        report.message = f"{report.message} {_as_text(found.metadata.get('raw'))}"
    if isinstance(found.error, str) and report.message:
        report.type = report.type or found.error[:200]
        report.message = f"{found.error}: {report.message}"
    elif found.error:
        _gather(found.error, report, depth + 1)
    return None


def _as_text(value: object) -> str:
    if not value:
        return ""
    return value if isinstance(value, str) else dump_json(value).decode()
