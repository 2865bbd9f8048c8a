"""Reasoning as `encrypted_content`, which only this gateway, for this token, can open.

Version 1 is `tw1.` and then, in URL-safe base64, a 16-byte salt and the AES-GCM ciphertext of a
JSON object. Each seal has its own key, derived from the salt and the token, so no nonce repeats
however long the gateway's key is used.
"""

from __future__ import annotations

import hmac
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import asdict
from typing import TYPE_CHECKING

import msgspec

from turnwire._vocabulary.codec.json_text import dump_json, parse_object
from turnwire._vocabulary.parts import Reasoning

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_PREFIX = "tw1."
_SALT_BYTES = 16
_NONCE = bytes(12)


class Seal:
    def __init__(self, key: bytes, scope: str) -> None:
        self._key = key
        self._binding = f"{_PREFIX}{scope}".encode()

    def seal(self, part: Reasoning) -> str:
        origin = part.origin and asdict(part.origin)
        # An agent's own reasoning has no item, and is only its words.
        words = {} if part.item else {"text": part.text, "summary": part.summary}
        plain = dump_json({"origin": origin, "item": part.item, **words})
        salt = os.urandom(_SALT_BYTES)
        sealed = self._cipher(salt).encrypt(_NONCE, plain, self._binding)
        return _PREFIX + urlsafe_b64encode(salt + sealed).decode()

    def unseal(self, text: str) -> Reasoning | None:
        from cryptography.exceptions import InvalidTag

        if not text.startswith(_PREFIX):
            return None
        try:
            data = urlsafe_b64decode(text.removeprefix(_PREFIX))
            salt, sealed = data[:_SALT_BYTES], data[_SALT_BYTES:]
            held = parse_object(self._cipher(salt).decrypt(_NONCE, sealed, self._binding))
        except (InvalidTag, ValueError):
            return None
        return msgspec.convert(held, Reasoning)

    def _cipher(self, salt: bytes) -> AESGCM:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(hmac.digest(self._key, self._binding + salt, "sha256"))
