"""Which media types a model can be given."""

from __future__ import annotations

IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF_TYPE = "application/pdf"

_TEXT_SUBTYPES = frozenset(
    {"json", "ndjson", "jsonl", "xml", "yaml", "csv", "toml", "javascript", "sql", "sh"}
)


def essence(media_type: str) -> str:
    """Return a media type in lower case, without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def is_text(media_type: str) -> bool:
    family, _, subtype = essence(media_type).partition("/")
    return family == "text" or subtype.rpartition("+")[2].removeprefix("x-") in _TEXT_SUBTYPES


def is_url(text: str) -> bool:
    """Whether text is a web or `data:` URL, the kinds that a model's server can be given."""
    return text[:8].lower().startswith(("http://", "https://", "data:"))


def of_data_url(url: str) -> str | None:
    """Return the media type of a `data:` URL, or None for any other URL."""
    return essence(url[5:200].partition(",")[0]) if url[:5].lower() == "data:" else None
