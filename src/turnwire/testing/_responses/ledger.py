"""The reasoning that one server has issued, against which a replay is checked."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from turnwire.testing._field import Field, RejectedError
from turnwire.testing._responses.items import Item


class Ledger:
    def __init__(self) -> None:
        self._ciphertexts: set[tuple[str | None, str]] = set()
        self._stored: set[str] = set()
        # A script may send one item more than once, each time after other reasoning.
        self._reasoning_before: dict[str, list[str | None]] = {}

    def record(self, items: Iterable[Item], *, stored: bool) -> None:
        reasoning = None
        for item in items:
            id = Field(item.done)["id"].optional_text()
            if item.done.get("type") == "reasoning":
                reasoning = id
                for form in (item.added, item.done):
                    if ciphertext := Field(form)["encrypted_content"].optional_text():
                        self._ciphertexts.update([(id, ciphertext), (None, ciphertext)])
                # A scripted item with plain content stands for a server that reasons in the open.
                if id and (stored or Field(item.done)["content"].value):
                    self._stored.add(id)
            elif id and item.done.get("type") != "compaction":  # it may stand alone
                self._reasoning_before.setdefault(id, []).append(reasoning)

    def check_reasoning(self, item: Field) -> None:
        id = item["id"].optional_text()
        ciphertext = item["encrypted_content"].optional_text()
        if ciphertext is not None and (id, ciphertext) not in self._ciphertexts:
            raise RejectedError(
                f"The encrypted content for item {id} could not be verified.",
                code="invalid_encrypted_content",
            )
        if ciphertext is None and id not in self._stored:
            raise RejectedError(
                f"Item with id '{id}' not found. Items are not persisted when `store` is set to "
                "false. Try again with `store` set to true, or remove this item from your input.",
                status=404,
                param="input",
            )

    def check_has_its_reasoning(self, item: Field, replayed: Collection[str | None]) -> None:
        id = item["id"].optional_text()
        before = self._reasoning_before.get(id or "", [None])
        if not any(reasoning is None or reasoning in replayed for reasoning in before):
            raise RejectedError(
                f"Item '{id}' of type '{item['type'].value or 'message'}' was provided without "
                f"its required 'reasoning' item: '{before[-1]}'.",
                param="input",
            )
