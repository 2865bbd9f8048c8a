"""Finds the new events, items and models that the hand-written code does not know."""

import ast
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

from .apis import Api
from .checkout import Checkout
from .drift import Change
from .pairing import NOUNS


def unknown(api: Api, changes: Sequence[Change], checkout: Checkout) -> list[Change]:
    """Return the additions that someone may want to handle by hand."""
    words = _words(checkout.library / api.hand_written)
    models = _model_patterns(checkout.library / "_capabilities" / "models.toml")

    def is_known(change: Change) -> bool:
        if change.noun == "model":
            family = re.sub(r"-\d{4}-\d\d-\d\d$", "", change.name.lower())
            return any(re.fullmatch(pattern, family) for pattern in models)
        return change.noun not in NOUNS.values() or bool(words & {change.name, *change.classes})

    return [change for change in changes if change.verb == "added" and not is_known(change)]


def _model_patterns(table: Path) -> list[str]:
    """Return the patterns of the model table but those that only guess at future models."""
    rows = tomllib.loads(table.read_text(encoding="utf-8"))["models"]
    return [row["match"] for row in rows if not row.get("guess")]


def _words(folder: Path) -> set[str]:
    """Return every string and name in a folder's code: it knows a tag or class that it mentions."""
    words = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Constant(value=str(word)) | ast.Name(id=word) | ast.Attribute(attr=word):
                    words.add(word)
    return words
