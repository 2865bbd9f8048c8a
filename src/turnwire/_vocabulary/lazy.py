"""Naming the wire types in annotations, without the cost of importing them."""

from __future__ import annotations

from importlib import import_module


class LazyModule:
    """Stands in for a module until `typing.get_type_hints` asks for one of its names."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):  # tools that walk a module's globals ask for these
            raise AttributeError(name)
        return getattr(import_module(self._name), name)
