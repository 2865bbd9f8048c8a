"""Writing a run into the marked places of docs/benchmarks.md."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks import chart, peers, report
from benchmarks.results import Table

_PACKAGES = (
    "turnwire",
    "openai",
    "pydantic-ai-slim",
    "aiohttp",
    "urllib3",
    "httpx",
    "httpx-aiohttp",
    "msgspec",
    "websockets",
)


def write(page: Path, tables: Sequence[Table]) -> None:
    text = page.read_text(encoding="utf-8")
    sections = {
        "summary": report.summary(tables),
        "details": report.details(tables),
        "machine": _machine(),
    }
    for name, content in sections.items():
        opening, closing = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        start, end = text.index(opening) + len(opening), text.index(closing)
        text = f"{text[:start]}\n{content}\n{text[end:]}"
    page.write_text(text, encoding="utf-8")
    page.with_suffix(".svg").write_text(chart.draw(tables), encoding="utf-8")


def _machine() -> str:
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    apart = ", ".join(pin.replace("==", " ") for pin in peers.PACKAGES.values())
    return (
        f"- {named[1] if named else platform.machine()}, {os.cpu_count()} cores, "
        f"{platform.system()}, {platform.python_implementation()} {platform.python_version()}\n"
        f"- {versions}, {apart}\n"
    )
