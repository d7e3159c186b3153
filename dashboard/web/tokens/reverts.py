"""Lookup of the token that an audit entry can be reverted on."""

from collections.abc import Iterable

from dashboard.audit.models import AuditEntry
from dashboard.tokens.audit_actions import TokenAction
from dashboard.tokens.models import Token


def find_token_to_revert(entry: AuditEntry, tokens: Iterable[Token]) -> Token | None:
    """Return the token whose limit `entry` changed, or its successor if it is deleted.

    Return None if `entry` is not a successful limit change, or reverting it would be a no-op.
    """
    if entry.action != TokenAction.LIMIT or entry.failure:
        return None
    deleted_ids: set[int] = set()
    for token in sorted(tokens, key=lambda token: token.pk):
        if token.nodaro_id == entry.subject_id or token.predecessor_id in deleted_ids:
            if not token.is_deleted:
                return token if token.rate_limit != entry.old else None
            deleted_ids.add(token.pk)
    return None
