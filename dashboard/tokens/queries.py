"""Read-only queries about tokens: slots, audit entries and limit history."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from django.db.models import QuerySet, prefetch_related_objects

from dashboard.audit.models import AuditEntry
from dashboard.nodaro.window import LimitStep
from dashboard.tokens.models import Token
from dashboard.tokens.validation import MAX_TOKENS


def is_at_token_quota() -> bool:
    return Token.objects.exclude_deleted().count() >= MAX_TOKENS


def get_expiring_tokens() -> QuerySet[Token]:
    """Return the active tokens that have an expiry, past or future, earliest first."""
    tokens = Token.objects.exclude_deleted().filter(is_active=True)
    return tokens.exclude(expires_at=None).order_by("expires_at")


def get_token_audit_entries(tokens: Iterable[Token]) -> QuerySet[AuditEntry]:
    """Return the audit entries of `tokens`, newest first."""
    return AuditEntry.objects.filter(subject_id__in=[token.nodaro_id for token in tokens])


def get_limit_steps(token: Token) -> list[LimitStep]:
    """Return the token's complete limit history, oldest first."""
    prefetch_related_objects([token], "limit_changes")
    changes = token.limit_changes.all()
    return [
        LimitStep(float("-inf"), changes[0].old if changes else token.rate_limit),
        *(LimitStep(change.at.timestamp(), change.new) for change in changes),
    ]


def get_limit_at(token: Token, at: datetime) -> int:
    return [step.limit for step in get_limit_steps(token) if step.since <= at.timestamp()][-1]


def get_lineage_limit_steps(tokens: Sequence[Token]) -> list[LimitStep]:
    """Return the limit history of the newest token at each time, skipping undone successors."""
    prefetch_related_objects(tokens, "limit_changes")
    steps: list[LimitStep] = []
    end = float("inf")
    for token in sorted(
        tokens, key=lambda token: (not token.is_deleted, token.created_at), reverse=True
    ):
        start = token.created_at.timestamp()
        if start < end:
            changes = [step for step in get_limit_steps(token) if start < step.since < end]
            steps = [LimitStep(start, get_limit_at(token, token.created_at)), *changes, *steps]
            end = start
    return steps
