"""Email address normalization."""

import re

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from dashboard.core.text import normalize_text
from dashboard.users.errors import InvalidEmailError

MAX_EMAIL_LENGTH = 254

_NAME_ADDR_PATTERN = re.compile(r"[^<>]*<([^<>]*)>")  # Support <support@example.com>


def normalize_email(raw_email: str) -> str:
    """Return the canonical form used for storage and lookup, or raise `InvalidEmailError`."""
    text = normalize_text(raw_email)
    if name_addr_match := _NAME_ADDR_PATTERN.fullmatch(text):
        text = name_addr_match[1]
    email = text.strip().lower().removeprefix("mailto:")
    if len(email) > MAX_EMAIL_LENGTH or not email.isprintable():
        raise InvalidEmailError
    try:
        validate_email(email)
    except ValidationError:
        raise InvalidEmailError from None
    return email
