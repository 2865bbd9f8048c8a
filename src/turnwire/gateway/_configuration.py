"""Laying the file, the environment and the caller's settings over the defaults."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias, cast, get_args, get_origin

import msgspec

from turnwire._capabilities.tables import read_toml
from turnwire._vocabulary.errors import ConfigError
from turnwire._vocabulary.spelling import hint
from turnwire.gateway._settings import DEFAULTS, FILE_KEYS, VARIABLES, ServeSettings

_Entry: TypeAlias = tuple[str, object, str]
"""A setting's name, its value, and where the user wrote it."""

_BACKENDS = {"agent", "upstream"}


def resolve(config: str | os.PathLike[str] | None, given: Mapping[str, object]) -> ServeSettings:
    settings: dict[str, object] = dict(DEFAULTS)
    for entries in (
        () if config is None else _from_table(read_toml(config), "", repr(os.fspath(config))),
        _from_environment(),
        ((name, value, name) for name, value in given.items() if value is not None),
    ):
        layer: dict[str, object] = {}
        for name, value, where in entries:
            checked = _check(name, value, where)
            if layer.setdefault(name, checked) != checked:
                raise ConfigError(f"{where} contradicts its other spelling. Keep one of the two.")
        if chosen := _BACKENDS & layer.keys():
            if chosen == _BACKENDS:
                raise ConfigError("There is both an agent and an upstream. Choose one.")
            settings = {name: value for name, value in settings.items() if name not in _BACKENDS}
        settings |= layer
    return cast("ServeSettings", settings)


def _from_table(table: Mapping[str, object], prefix: str, file: str) -> Iterator[_Entry]:
    for name, value in table.items():
        key = prefix + name
        inner = [known for known in FILE_KEYS if known.startswith(f"{key}.")]
        if key in FILE_KEYS:
            yield FILE_KEYS[key], value, f"{key} in {file}"
        elif not inner:
            raise ConfigError(f"{file} has the unknown key {key!r}. {_key_hint(prefix, name)}")
        elif isinstance(value, dict):
            yield from _from_table(value, f"{key}.", file)
        else:
            raise ConfigError(f"{key} in {file} must be a table. Did you mean {inner[0]!r}?")


def _key_hint(prefix: str, name: str) -> str:
    """Look for a key that is in the wrong table, and then for one that is misspelt."""
    for key, setting in FILE_KEYS.items():
        if name == setting or f".{name}." in f"{key}.":
            return f"Did you mean {key!r}?"
    below = (key.removeprefix(prefix) for key in FILE_KEYS if key.startswith(prefix))
    return hint(name, {key.partition(".")[0] for key in below})


def _from_environment() -> Iterator[_Entry]:
    for variable, name in VARIABLES.items():
        if value := os.environ.get(variable, "").strip():
            yield name, {"default": value} if name == "tokens" else value, variable


def _check(name: str, value: object, where: str) -> object:
    if name == "agent" and callable(value):
        return value
    annotation = str if name == "agent" else ServeSettings.__annotations__[name]
    if get_origin(annotation) is Literal and value not in get_args(annotation):
        raise ConfigError(f"{where} is not valid. {hint(value, get_args(annotation))}")
    try:
        # Not strict, so that a number or a truth value in quotes reads as what it says.
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{where} is not valid: {error}.") from None
