"""Redaction of token secrets from free text before it is stored."""

import re

_SECRET_PATTERN = re.compile(r"(ndr_(?:app_)?[0-9a-f]{4})[0-9a-f]{12,}", re.IGNORECASE)


def redact_secrets(text: str) -> str:
    """Truncate each token secret in `text` to its prefix."""
    return _SECRET_PATTERN.sub(r"\1...", text)
