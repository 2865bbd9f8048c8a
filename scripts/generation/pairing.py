"""Walks two versions of an API side by side, matching by what is on the wire, not by name."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .apis import Root
from .schema import Schema, Schemas, classes, leaves, ref, tags, union

# Members of these unions are known by their tag alone, wherever else they occur.
NOUNS = {"event": "event", "request.input[]": "input item", "response.output[]": "output item"}


@dataclass(frozen=True, slots=True)
class Place:
    """A position in a body that both versions have, such as `response.usage.total_tokens`."""

    path: str
    old: Schema
    new: Schema


def places(roots: Iterable[Root], old: Schemas, new: Schemas) -> Iterator[Place]:
    """Yield the shared places, nearest first. A class is entered once, by its shortest path."""
    waiting = deque(Place(root.label, ref(root.name), ref(root.name)) for root in roots)
    entered = set()
    while waiting:
        place = waiting.popleft()
        yield place
        if "properties" in place.old:
            before, after = place.old["properties"], place.new["properties"]
            waiting += (
                Place(f"{place.path}.{k}", before[k], after[k]) for k in before if k in after
            )
            continue
        for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
            inner_old = [leaf[key] for leaf in leaves(place.old, old) if key in leaf]
            inner_new = [leaf[key] for leaf in leaves(place.new, new) if key in leaf]
            if inner_old and inner_new:
                waiting.appendleft(Place(place.path + suffix, union(inner_old), union(inner_new)))
        entering = []
        for tag, was, now in class_pairs(place, old, new):
            if (was, now) not in entered:
                entered.add((was, now))
                path = tag if tag and place.path in NOUNS else place.path + (tag and f"[{tag}]")
                entering.append(Place(path, old[was], new[now]))
        waiting.extendleft(reversed(entering))


def by_tag(schema: Schema, schemas: Schemas) -> dict[str, list[str]]:
    """Return the classes that a value may be, by their `type`, or else their `role`."""
    found = defaultdict(list)
    for name in classes(schema, schemas):
        listed = tags(schemas[name], "type", schemas) or tags(schemas[name], "role", schemas)
        for tag in listed or [""]:
            found[tag].append(name)
    return dict(found)


def class_pairs(place: Place, old: Schemas, new: Schemas) -> Iterator[tuple[str, str, str]]:
    """Yield the tag, old name and new name of each class that both versions allow at a place."""
    was, now = classes(place.old, old), classes(place.new, new)
    if len(was) == len(now) == 1:
        yield "", was[0], now[0]
        return
    after = by_tag(place.new, new)
    for tag, was in by_tag(place.old, old).items():
        now = after.get(tag, [])
        yield from ((tag, name, name) for name in was if name in now)
        gone, come = [n for n in was if n not in now], [n for n in now if n not in was]
        yield from ((tag, *names) for names in zip(gone, come, strict=False))
