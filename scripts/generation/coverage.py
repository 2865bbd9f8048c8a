"""Finds the new events, items and models that the hand-written code does not know."""

import ast
from collections.abc import Sequence
from pathlib import Path

from .apis import Api
from .checkout import Checkout
from .drift import Change
from .pairing import NOUNS


def unknown(api: Api, changes: Sequence[Change], checkout: Checkout) -> list[Change]:
    """Return the additions that someone may want to handle by hand."""
    words = _words(checkout.library / api.hand_written)
    return [
        change
        for change in changes
        if change.verb == "added"
        and change.noun in NOUNS.values()
        and words.isdisjoint({change.name, *change.classes})
    ]


def _words(folder: Path) -> set[str]:
    """Return every string and name in a folder's code: it knows a tag or class that it mentions."""
    words = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Constant(value=str(word)) | ast.Name(id=word) | ast.Attribute(attr=word):
                    words.add(word)
    return words
