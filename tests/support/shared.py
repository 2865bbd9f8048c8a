"""Third-party specs and recordings, which are kept beside the checkout and not in it."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("TURNWIRE_TEST_DATA") or Path(__file__).parents[3] / "shared")


def shared_file(name):
    """Return the path of an outside file, or skip the test when it is absent."""
    path = ROOT / name
    if not path.exists():
        pytest.skip(f"needs the outside file {name}; set TURNWIRE_TEST_DATA to its folder")
    return path
