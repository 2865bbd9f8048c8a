"""The optional packages, and how to get them."""

from __future__ import annotations

from importlib.util import find_spec

from turnwire._vocabulary.errors import ConfigError


def require(extra: str, feature: str, *modules: str) -> None:
    try:
        is_there = all(map(find_spec, modules))
    except ImportError:  # the package above it is missing
        is_there = False
    if not is_there:
        raise MissingExtraError(
            f"{feature} needs an extra. Install it: pip install 'turnwire[{extra}]'"
        )


class MissingExtraError(ConfigError, ImportError):
    """It is an `ImportError` too, since importing `turnwire.mcp` may raise it."""
