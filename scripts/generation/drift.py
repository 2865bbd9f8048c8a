"""Lists what changed on the wire between two versions of an API."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from .apis import Api
from .pairing import NOUNS, Place, by_tag, places
from .schema import Schema, Schemas, classes, leaves, values

_MODEL_PLACES = ("request.model", "response.model", "compact.model")


@dataclass(frozen=True, slots=True)
class Change:
    """One difference, by its wire name."""

    verb: Literal["added", "removed", "retyped"]
    noun: str
    name: str
    detail: str = ""
    classes: tuple[str, ...] = ()
    """The generated classes of an added event or item."""


def changes(api: Api, old: Schemas, new: Schemas) -> list[Change]:
    """Return every difference, once."""
    found: list[Change] = []
    unions = set()
    # A socket's request has the fields of the usual one, whose changes would be listed twice.
    roots = [root for root in api.roots(None, old, new) if root.label != "response.create"]
    for place in places(roots, old, new):
        if "properties" in place.old:
            found += _fields(place)
            continue
        was, now = _kinds(place.old, old), _kinds(place.new, new)
        if was != now:
            found.append(Change("retyped", "field", place.path, f"{was} -> {now}"))
        found += _values(place, old, new)
        pair = (tuple(classes(place.old, old)), tuple(classes(place.new, new)))
        if all(pair) and max(map(len, pair)) > 1 and pair not in unions:
            unions.add(pair)
            found += _members(place, old, new)
    return list(dict.fromkeys(found))


def _difference(
    was: Iterable[str], now: Iterable[str]
) -> Iterator[tuple[Literal["added", "removed"], str]]:
    before, after = set(was), set(now)
    yield from (("added", name) for name in sorted(after - before))
    yield from (("removed", name) for name in sorted(before - after))


def _fields(place: Place) -> Iterator[Change]:
    before, after = place.old["properties"], place.new["properties"]
    for verb, key in _difference(before, after):
        detail = "required" if key in place.new["required"] else ""
        yield Change(verb, "field", f"{place.path}.{key}", detail)
    for verb, key in _difference(place.old["required"], place.new["required"]):
        if key in before and key in after:
            detail = "optional -> required" if verb == "added" else "required -> optional"
            yield Change("retyped", "field", f"{place.path}.{key}", detail)


def _kinds(schema: Schema, schemas: Schemas) -> str:
    def kind(leaf: Schema) -> str:
        return "object" if "$ref" in leaf else str(leaf.get("type", "any"))

    found = {kind(leaf) for leaf in leaves(schema, schemas)}
    return " | ".join(sorted(found, key=lambda name: (name == "null", name)))


def _values(place: Place, old: Schemas, new: Schemas) -> Iterator[Change]:
    for verb, value in _difference(values(place.old, old), values(place.new, new)):
        if place.path.endswith("error.code"):
            yield Change(verb, "error code", value)
        elif place.path in _MODEL_PLACES:
            yield Change(verb, "model", value)
        else:
            yield Change(verb, "enum value", value, f"of {place.path}")


def _members(place: Place, old: Schemas, new: Schemas) -> Iterator[Change]:
    after = by_tag(place.new, new)
    for verb, tag in _difference(by_tag(place.old, old), after):
        if place.path in NOUNS:
            yield Change(verb, NOUNS[place.path], tag, classes=tuple(after.get(tag, ())))
        else:
            yield Change(verb, "type", tag or "(untagged)", f"of {place.path}")
