"""Normalization and sanitization of untrusted text."""

import unicodedata

FORMAT_CATEGORY = "Cf"


def normalize_text(text: str) -> str:
    """Return `text` without full-width forms, invisible characters or surrounding whitespace."""
    normalized = unicodedata.normalize("NFKC", text)
    visible = (char for char in normalized if unicodedata.category(char) != FORMAT_CATEGORY)
    return "".join(visible).strip()


def sanitize_line(text: str) -> str:
    """Return `text` as one line without control characters, safe to print to a terminal."""
    return "".join(filter(str.isprintable, " ".join(text.split())))
