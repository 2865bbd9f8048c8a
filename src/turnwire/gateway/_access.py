"""Who is calling."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from hmac import compare_digest

from turnwire._vocabulary.errors import ConfigError
from turnwire.gateway._failure import Failure


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    scope: str = field(repr=False)
    """Stands for the token in stored keys, seals and session keys. Its derivation is fixed."""


class Tokens:
    def __init__(self, tokens: Mapping[str, str]) -> None:
        if not tokens:
            raise ConfigError(
                "The gateway needs a bearer token. Set TURNWIRE_GATEWAY_TOKEN, or pass tokens=."
            )
        self._callers: dict[bytes, Caller] = {}
        for name, token in tokens.items():
            if not re.fullmatch(r"[!-~]+", token := token.strip()):
                raise ConfigError(
                    f"The token {name!r} must be ASCII, with no spaces, and not empty."
                )
            digest = _digest(token)
            if twin := self._callers.get(digest):
                raise ConfigError(f"The tokens {twin.name!r} and {name!r} are equal. Change one.")
            self._callers[digest] = Caller(name, sha256(b"scope " + digest).hexdigest()[:32])

    def identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        offered = _digest(token.strip())
        # Digests are all of one length, and all are compared, so the time taken tells nothing.
        found = [who for digest, who in self._callers.items() if compare_digest(digest, offered)]
        if found and scheme.lower() == "bearer":
            return found[0]
        message = "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
        failure = Failure(401, "invalid_api_key", message)
        failure.headers["www-authenticate"] = "Bearer"
        raise failure


def _digest(token: str) -> bytes:
    return sha256(token.encode()).digest()
