"""Validation of token fields, applied before any call to Nodaro."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.utils import timezone

from dashboard.audit.redaction import redact_secrets
from dashboard.nodaro.errors import NodaroHttpError
from dashboard.tokens.errors import (
    InvalidExpiryError,
    InvalidLimitError,
    InvalidScopeError,
    InvalidTokenNameError,
    NullCharacterError,
    OwnerTooLongError,
    ReasonTooLongError,
    ScopeTooLargeError,
    SecretInTextError,
    TokenNoteTooLongError,
)
from dashboard.tokens.models import get_workflow_names

MAX_TOKENS = 10
MIN_LIMIT = 1
DEFAULT_LIMIT = 30
MAX_LIMIT = 120
MAX_NAME_LENGTH = 100
MAX_SCOPE_WORKFLOWS = 50
MAX_OWNER_LENGTH = 100
MAX_NOTE_LENGTH = 2000
MAX_REASON_LENGTH = 500
MAX_EXPIRY_YEARS = 10


def validate_change_input(*values: object, reason: str) -> None:
    """Raise `NullCharacterError` or `ReasonTooLongError` if a change's input cannot be stored.

    Call this before `audit_failures`: a failed attempt is stored with its `values` and `reason`,
    and PostgreSQL rejects NUL in text and JSON.
    """
    if any("\0" in value for value in (*values, reason) if isinstance(value, str)):
        raise NullCharacterError
    if len(reason) > MAX_REASON_LENGTH:
        raise ReasonTooLongError(max_length=MAX_REASON_LENGTH)


def clean_limit(limit: int | str) -> int:
    """Parse a limit, allowing surrounding whitespace and digits of any script."""
    digits = re.fullmatch(r"\s*(\d{1,9})\s*", str(limit))
    if not digits or not MIN_LIMIT <= int(digits[1]) <= MAX_LIMIT:
        raise InvalidLimitError(min_limit=MIN_LIMIT, max_limit=MAX_LIMIT)
    return int(digits[1])


def clean_name(name: str) -> str:
    name = " ".join(name.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InvalidTokenNameError(max_length=MAX_NAME_LENGTH)
    return validate_no_secret(name)


def clean_owner(owner: str) -> str:
    if len(owner) > MAX_OWNER_LENGTH:
        raise OwnerTooLongError(max_length=MAX_OWNER_LENGTH)
    return validate_no_secret(owner)


def clean_note(note: str) -> str:
    if len(note) > MAX_NOTE_LENGTH:
        raise TokenNoteTooLongError(max_length=MAX_NOTE_LENGTH)
    return validate_no_secret(note)


def clean_expiry(expires_at: datetime | None) -> datetime | None:
    now = timezone.now()
    if expires_at and not now < expires_at <= now + timedelta(days=365.25 * MAX_EXPIRY_YEARS):
        raise InvalidExpiryError(max_years=MAX_EXPIRY_YEARS)
    return expires_at


def clean_scope(workflow_ids: Iterable[str]) -> list[str]:
    scope = list(dict.fromkeys(workflow_ids))
    if len(scope) > MAX_SCOPE_WORKFLOWS:
        raise ScopeTooLargeError(max_workflows=MAX_SCOPE_WORKFLOWS)
    return scope


def validate_no_secret(text: str) -> str:
    if redact_secrets(text) != text:
        raise SecretInTextError
    return text


@contextmanager
def convert_scope_rejection(workflow_ids: Sequence[str]) -> Iterator[None]:
    """Raise `InvalidScopeError` if a call in the block rejects any of `workflow_ids`."""
    try:
        yield
    except NodaroHttpError as error:
        names = get_workflow_names(
            [workflow_id for workflow_id in workflow_ids if workflow_id in error.message]
        )
        if error.code == "invalid_workflow" and names:
            raise InvalidScopeError(workflow_ids=list(names), names=list(names.values())) from error
        raise
