"""Finds the schemas that upstream has renamed, so that their old names can stay."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from .apis import Api, Side
from .pairing import class_pairs, places
from .schema import Schema, Schemas, classes, closure, members

Aliases: TypeAlias = Mapping[str, Mapping[str, str]]
"""For each side, the current name of each old one."""


def carry_forward(api: Api, aliases: Aliases, old: Schemas, new: Schemas) -> Aliases:
    """Return the aliases that an API has once its schemas go from `old` to `new`."""
    result: dict[str, dict[str, str]] = {}
    for side in api.sides:
        current = closure((root.name for root in api.roots(side, new)), new.get)
        renamed: dict[str, str] = {}
        for was, now in _successors(api, side, old, new):
            if was not in current:
                renamed.setdefault(was, now)
        earlier = {was: renamed.get(now, now) for was, now in aliases.get(side, {}).items()}
        kept = {
            was: now
            for was, now in sorted((earlier | renamed).items())
            if was not in current and now in current
        }
        if kept:
            result[side] = kept
    return result


def _successors(api: Api, side: Side, old: Schemas, new: Schemas) -> Iterator[tuple[str, str]]:
    for place in places(api.roots(side, old, new), old, new):
        yield from _alias_pairs(place.old, place.new, old, new)
        for _, was, now in class_pairs(place, old, new):
            fields = old[was]["properties"].keys()
            # A class that shares few fields is a replacement, and should fail the type check.
            if 2 * len(fields & new[now]["properties"].keys()) >= len(fields):
                yield was, now


def _alias_pairs(was: Schema, now: Schema, old: Schemas, new: Schemas) -> Iterator[tuple[str, str]]:
    """Pair the named unions, enums and lists that lead from one place to its values."""
    before, after = _alias_names(was, old), _alias_names(now, new)
    pairs = [(name, name) for name in before if name in after]
    gone, come = [n for n in before if n not in after], [n for n in after if n not in before]
    if len(gone) == len(come) == 1:
        pairs.append((gone[0], come[0]))
    for first, second in pairs:
        if bool(classes(old[first], old)) == bool(classes(new[second], new)):
            yield first, second
            yield from _alias_pairs(old[first], new[second], old, new)


def _alias_names(schema: Schema, schemas: Schemas) -> list[str]:
    names = (member["$ref"] for member in members(schema) if "$ref" in member)
    return [name for name in names if "properties" not in schemas[name]]
