"""Reading the tables that ship with turnwire, and checking the rows that users add."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from turnwire._vocabulary.errors import ConfigError
from turnwire._vocabulary.spelling import hint

T = TypeVar("T")


def read_toml(path: str | os.PathLike[str]) -> dict[str, object]:
    import tomllib

    name = repr(os.fspath(path))
    try:
        return tomllib.loads(Path(os.path.expanduser(path)).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"Cannot read {name}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{name} is not UTF-8 text. Save it again as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{name} is not valid TOML: {error}.") from error


def built_in(name: str) -> object:
    return read_toml(Path(__file__).with_name(f"{name}.toml"))[name]


def check_row(row: object, row_type: type[T], keys: Iterable[str], where: str) -> T:
    """Validate what a user declared, with a hint for an unknown key."""
    try:
        known = set(keys)
        for key in msgspec.convert(row, dict[str, object]).keys() - known:
            raise ConfigError(f"{where} has the unknown key {key!r}. {hint(key, known)}")
        return msgspec.convert(row, row_type)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{where} is not valid: {error}.") from error
