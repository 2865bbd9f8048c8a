"""Turning the fuzzer's bytes into decisions, and into damage."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar, cast

T = TypeVar("T")
ODD_VALUES: tuple[object, ...] = (
    *(None, True, False, 0, 1, 2, -1, 429, 2**70, 1.5, float("nan"), float("inf")),
    *("", " ", "0", "{", "{}", "null", "\x00", "\u2028", "\ud83d", "\ude00", "x" * 70),
    *([], [None], [1], ["a"], [[]], [{}], {}, {"type": []}, {"\ud83d": 1}),
)


class Choices:
    """The fuzzer's bytes as a series of decisions. Once they run out, each is the first option."""

    def __init__(self, data: bytes) -> None:
        self._bytes = iter(data)

    def below(self, limit: int) -> int:
        number = next(self._bytes, 0)
        if limit > 256:
            number = number * 256 + next(self._bytes, 0)
        return number % limit

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def some(self, make: Callable[[], T], most: int) -> list[T]:
        return [make() for _ in range(self.below(most + 1))]

    def split(self, data: bytes) -> list[bytes]:
        cuts = sorted(self.some(lambda: self.below(len(data) + 1), 4))
        pieces = (data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        return [piece for piece in pieces if piece]

    def damaged_json(self, value: object) -> bytes:
        """Write a value with a few of its members removed, replaced or swapped."""
        root = [json.loads(json.dumps(value))]
        for _ in range(self.pick((0, 0, 0, 1, 1, 2, 3))):
            places = list(members(root))
            (holder, key), (other, other_key) = self.pick(places), self.pick(places)
            action = self.below(4)
            if action == 0 and id(holder) != id(root):
                del holder[key]
            else:
                new = other[other_key] if action == 1 else self.pick(ODD_VALUES)
                holder[key] = json.loads(json.dumps(new))
        return json.dumps(root[0]).encode()

    def damaged_bytes(self, data: bytes) -> bytes:
        if self.below(8) < 7:
            return data
        at = self.below(len(data) + 1)
        return data[:at] + bytes(self.some(lambda: self.below(256), 4)) + data[at + self.below(4) :]


def members(value: object) -> Iterator[tuple[dict[object, object], object]]:
    """Yield every container and key in a JSON value. A list is indexed just as a dict is."""
    if isinstance(value, dict | list):
        holder = cast("dict[object, object]", value)
        for key in list(value if isinstance(value, dict) else range(len(value))):
            yield holder, key
            yield from members(holder[key])
