"""The notice that every correction gives."""

from __future__ import annotations

from turnwire._endpoints.notices import Code, Notices


def report(notices: Notices, what: str, why: str, code: Code = "output_corrected") -> None:
    notices.add(code, what, why, "There is nothing to do.")
