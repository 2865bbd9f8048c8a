"""Where the inputs and outputs of generation are kept."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .apis import Api
from .errors import GenerationError


@dataclass(frozen=True, slots=True)
class Checkout:
    """A copy of the repository."""

    root: Path

    @property
    def packages(self) -> Path:
        """The folder of the generated packages."""
        return self.root / "generated" / "turnwire_schemas"

    @property
    def sources(self) -> Path:
        """The record of the documents that the contracts came from."""
        return self.root / "openapi" / "sources.json"

    @property
    def aliases(self) -> Path:
        """The names that upstream has changed."""
        return self.root / "openapi" / "aliases.json"

    @property
    def library(self) -> Path:
        """The folder of the hand-written code."""
        return self.root / "src" / "turnwire"

    def contract(self, api: Api) -> Path:
        """Return the path of an API's contract."""
        return self.root / "openapi" / "contracts" / f"{api.name}.json"

    def overlays(self, api: Api) -> Path:
        """Return the path of an API's overlays."""
        return self.root / "openapi" / "overlays" / f"{api.name}.yaml"


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise GenerationError(f"cannot read {path}: {error}. Restore it from git") from error


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    """Write JSON that diffs well."""
    write_text(path, json.dumps(value, indent=1) + "\n")


def write_text(path: Path, text: str) -> None:
    """Write the same bytes on every platform."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")
