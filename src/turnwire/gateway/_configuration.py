"""Laying the file, the environment and the caller's settings over the defaults."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, Required, TypeAlias, cast, get_args, get_origin, get_type_hints

import msgspec

from turnwire._capabilities.tables import read_toml
from turnwire._vocabulary.errors import ConfigError
from turnwire._vocabulary.spelling import hint
from turnwire.gateway._settings import (
    DEFAULTS,
    FILE_KEYS,
    VARIABLES,
    ModelRoute,
    ServeSettings,
    TokenSettings,
    UpstreamSettings,
)

_Entry: TypeAlias = tuple[str, object, str]
"""A setting's name, its value, and where the user wrote it."""

_TOKEN = "TURNWIRE_GATEWAY_TOKEN"
_NEVER_A_NAME = ("secrets_env", "max_concurrent", "requests_per_minute", "tokens_per_day")
_SERVERS = {"upstream", "upstreams"}
_ROWS: Mapping[str, type] = {"tokens": TokenSettings, "upstreams": UpstreamSettings}


def resolve(config: str | os.PathLike[str] | None, given: Mapping[str, object]) -> ServeSettings:
    file = _layer(
        () if config is None else _from_table(read_toml(config), "", repr(os.fspath(config)))
    )
    variables = _layer(_from_environment())
    flags = _layer((name, value, name) for name, value in given.items() if value is not None)
    if "tokens" in variables and "tokens" not in flags and _file_keeps_its_tokens(file):
        del variables["tokens"]
    settings: dict[str, object] = dict(DEFAULTS)
    for layer in (file, variables, flags):
        replaced = {"agent"} if _SERVERS & layer.keys() else set()
        replaced |= {*_SERVERS, "models"} if "agent" in layer else set()
        settings = {name: value for name, value in settings.items() if name not in replaced} | layer
    if "upstreams" in settings and "upstream" not in settings:
        for name in (name for name in file | flags if name.startswith("upstream_")):
            raise ConfigError(
                f"gateway.upstream has {name.removeprefix('upstream_')} but no url. "
                "Move it to a [gateway.upstreams.NAME]."
            )
        if "upstream_key" in variables and "TURNWIRE_UPSTREAM_KEY" not in str(
            settings["upstreams"]
        ):
            _warn("TURNWIRE_UPSTREAM_KEY is not sent to a named upstream. Name it in a key_env.")
    return cast("ServeSettings", settings)


def _layer(entries: Iterable[_Entry]) -> dict[str, object]:
    layer: dict[str, object] = {}
    for name, value, where in entries:
        checked = _check(name, value, where)
        if layer.setdefault(name, checked) != checked:
            raise ConfigError(f"{where} contradicts its other spelling. Keep one of the two.")
    if "agent" in layer and _SERVERS & layer.keys():
        raise ConfigError("There is both an agent and an upstream. Choose one.")
    if "agent" in layer and "models" in layer:
        raise ConfigError("gateway.models is for upstreams. With an agent, use allow.models.")
    return layer


def _file_keeps_its_tokens(file: Mapping[str, object]) -> bool:
    """The variable replaces them, unless one of them takes its secret from it."""
    tokens = cast("Mapping[str, str | TokenSettings]", file.get("tokens", {}))
    tables = [token for token in tokens.values() if not isinstance(token, str)]
    if any(_TOKEN in listed(table.get("secrets_env", ())) for table in tables):
        return True
    if tables:
        _warn(f"{_TOKEN} replaces the file's tokens, and their limits. Unset it to use those.")
    return False


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)  # The log is not set up yet.


def listed(value: str | Sequence[str]) -> list[str]:
    return [entry.strip() for entry in ([value] if isinstance(value, str) else value)]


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
    if name in (*_ROWS, "models") and isinstance(value, Mapping):
        table, _, file = where.partition(" in ")
        place = f" in {file}" if file else ""
        return {
            key: _entry(name, row, f"{table}.{_quoted(key)}", place) for key, row in value.items()
        }
    annotation = str if name == "agent" else ServeSettings.__annotations__[name]
    return _convert(value, dict if name in (*_ROWS, "models") else annotation, where)


def _entry(name: str, row: object, key: str, place: str) -> object:
    if name == "tokens" and not isinstance(row, Mapping):
        # A token's key, written one table too high, would make its value a secret.
        if (own := key.rpartition(".")[2]) in _NEVER_A_NAME:
            raise ConfigError(f"{key}{place} is in no token. Put it under [gateway.tokens.NAME].")
        if own == "models":
            _warn(f"{key}{place} is read as a token's secret. A list of models goes in its table.")
        return _convert(row, str, key + place)
    if name != "models":
        return _row(row, _ROWS[name], key, place)
    if isinstance(row, Mapping) and any(isinstance(value, list) for value in row.values()):
        raise ConfigError(
            f'{key}{place} holds another table. Quote a name with dots: "gpt-5.6" = …'
        )
    routes = [row] if isinstance(row, Mapping) else row
    if not isinstance(routes, list | tuple) or not routes:
        raise ConfigError(f'{key}{place} must list where to try, as in [{{ upstream = "NAME" }}].')
    return [_row(route, ModelRoute, f"{key}[{n}]", place) for n, route in enumerate(routes)]


def _row(row: object, kind: type, key: str, place: str) -> dict[str, object]:
    fields = get_type_hints(kind, include_extras=True)
    if not isinstance(row, Mapping):
        raise ConfigError(f"{key}{place} must be a table, with keys such as {next(iter(fields))}.")
    for name in row.keys() - fields.keys():
        raise ConfigError(f"{key}{place} has the unknown key {name!r}. {hint(name, fields)}")
    checked = {}
    for name, annotation in fields.items():
        is_required = get_origin(annotation) is Required
        if name in row:
            annotation = get_args(annotation)[0] if is_required else annotation
            checked[name] = _convert(row[name], annotation, f"{key}.{name}{place}")
        elif is_required:
            raise ConfigError(f"{key}{place} has no {name}. Add one.")
    return checked


def _quoted(name: object) -> str:
    return name if isinstance(name, str) and re.fullmatch(r"[\w-]+", name) else repr(name)


def _convert(value: object, annotation: object, where: str) -> object:
    if get_origin(annotation) is Literal and value not in get_args(annotation):
        raise ConfigError(f"{where} is not valid. {hint(value, get_args(annotation))}")
    try:
        # Not strict, so that a number or a truth value in quotes reads as what it says.
        return msgspec.convert(value, cast("type[object]", annotation), strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{where} is not valid: {error}.") from None


def from_variable(variable: str, key: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    # Someone may have written the secret itself here.
    name = variable if re.fullmatch("[A-Z_][A-Z0-9_]*", variable) else "that it names"
    raise ConfigError(f"{key}: the variable {name} is not set. Export it before starting.")


def reread(
    config: str | None, flags: Mapping[str, object], made_token: str | None
) -> ServeSettings:
    """A token that `serve` made lasts until the file has some of its own."""
    settings = resolve(config, flags)
    if made_token and not settings["tokens"]:
        settings["tokens"] = {"default": made_token}
    return settings
