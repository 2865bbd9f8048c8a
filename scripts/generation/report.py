"""Lays out the drift report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .drift import Change

HEADINGS = {
    "event": "Events",
    "output item": "Output items",
    "input item": "Input items",
    "type": "Other types",
    "field": "Fields",
    "enum value": "Enum values",
    "error code": "Error codes",
    "model": "Models",
}


@dataclass(frozen=True, slots=True)
class Drift:
    """What an update did to one package."""

    package: str
    changes: Sequence[Change]
    renamed: Sequence[tuple[str, str]]
    broken: Sequence[str]
    unknown: Sequence[Change]
    retired: Sequence[str] = ()


def render(drift: Drift) -> str:
    """Return one package's part of the report."""
    lines = []
    for noun, heading in HEADINGS.items():
        found = [change for change in drift.changes if change.noun == noun]
        found.sort(key=lambda change: (change.verb, change.name, change.detail))
        lines += _section(heading, map(_describe, found))
    lines = lines or ["  Nothing changed on the wire."]
    lines += _section("Renamed, with the old name kept", (f"{a} -> {b}" for a, b in drift.renamed))
    lines += _section("Imports that break", drift.broken) or ["  No import breaks."]
    lines += _section("Overlays that retire, and can be deleted", drift.retired)
    unknown = (f"{change.noun} {change.name}" for change in drift.unknown)
    lines += _section("Not known to the hand-written layer", unknown)
    # Names come from an outside document, and this goes to a terminal.
    return "\n".join(line.encode("unicode_escape").decode() for line in [drift.package, *lines])


def _describe(change: Change) -> str:
    return f"{change.verb:7}  {change.name}" + (change.detail and f"  ({change.detail})")


def _section(heading: str, entries: Iterable[str]) -> list[str]:
    lines = [f"    {entry}" for entry in entries]
    return [f"  {heading}", *lines] if lines else []
