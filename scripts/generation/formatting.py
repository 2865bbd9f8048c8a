"""Formats generated source with ruff, whatever the settings of the checkout."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from .errors import GenerationError

SETTINGS = ("--isolated", "--no-cache", "--line-length=100", "--target-version=py311", "--quiet")
STEPS = (("check", "--fix-only", "--select=I,F401,F811,UP,RUF036"), ("format",))


def format_all(sources: Mapping[str, str]) -> dict[str, str]:
    """Return the files with tidy imports and layout."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, name) for name in sources}
        for name, path in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(sources[name], encoding="utf-8")
        for step in STEPS:
            command = [sys.executable, "-m", "ruff", *step, *SETTINGS, folder]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise GenerationError(f"ruff {step[0]} failed: {done.stdout}{done.stderr}")
        return {name: path.read_text(encoding="utf-8") for name, path in paths.items()}
