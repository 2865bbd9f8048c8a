"""Letting a value gain fields while its older pickles still open."""

from __future__ import annotations

from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

D = TypeVar("D", bound="DataclassInstance")


def may_grow(cls: type[D]) -> type[D]:
    """Give the fields that a pickle lacks their defaults.

    A frozen, slotted dataclass is pickled as a list of values, so new fields must come last.
    """

    def set_state(self: D, state: list[object]) -> None:
        for position, field in enumerate(fields(self)):
            if position < len(state):
                value = state[position]
            else:
                value = (
                    field.default if field.default_factory is MISSING else field.default_factory()
                )
            object.__setattr__(self, field.name, value)

    setattr(cls, "__setstate__", set_state)  # noqa: B010
    return cls
