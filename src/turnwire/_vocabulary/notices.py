"""Reports of what a request left out or repaired."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Notice:
    """Something that turnwire left out or repaired. It holds no message content.

    Attributes:
        code: A stable name, such as `"parameter_dropped"`. The set of codes is open.
    """

    code: str
    what: str
    why: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.what}: {self.why}. {self.remedy}"
