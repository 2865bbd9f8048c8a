"""The optional packages, and how to get them."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Literal

from turnwire._vocabulary.errors import ConfigError

_EXTRAS = {
    "gateway": (
        "The gateway",
        ("starlette", "uvicorn", "cryptography", "platformdirs", "websockets"),
    ),
    "redis": ("A Redis store", ("redis",)),
}


def require_extra(extra: Literal["gateway", "redis"]) -> None:
    feature, modules = _EXTRAS[extra]
    if not all(map(find_spec, modules)):
        raise ConfigError(f"{feature} needs an extra. Install it: pip install 'turnwire[{extra}]'")
