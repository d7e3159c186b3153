"""Token lookup by name, id or prefix."""

from contextlib import suppress
from datetime import timedelta

from django.utils import timezone

from dashboard.account.models import Connection
from dashboard.core.errors import TokendeckError
from dashboard.core.text import normalize_text
from dashboard.tokens.errors import AmbiguousTokenError, NoTokensError, TokenNotFoundError
from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Token

NAME_MAX_AGE = timedelta(minutes=1)


def find_token(text: str, *, include_deleted: bool = False) -> Token:
    """Return the one token that matches `text`, preferring undeleted tokens and successors."""
    matches = find_matching_tokens(text, include_deleted=include_deleted)
    matches = [token for token in matches if not token.is_deleted] or matches
    newest_by_lineage = {token.get_lineage()[0]: token for token in matches}
    matches = list(newest_by_lineage.values())
    if not matches:
        if labels := [token.label for token in Token.objects.exclude_deleted()]:
            raise TokenNotFoundError(existing_labels=labels)
        raise NoTokensError
    if len(matches) > 1:
        raise AmbiguousTokenError(
            labels_by_nodaro_id={token.nodaro_id: token.label for token in matches}
        )
    return matches[0]


def find_or_fetch_token(text: str) -> Token:
    """Return the token that matches `text`, syncing first if none does.

    Commands need this because the mirror is stale while no server is running.
    """
    if not find_matching_tokens(text):
        with suppress(TokendeckError):
            refresh_tokens()
    return find_token(text)


def is_identifiable_locally(text: str) -> bool:
    """Return whether the mirror identifies the token for `text` without a sync.

    An id or prefix never changes. A name may have moved to another token since the last sync.
    """
    query, matches = normalize_text(text).casefold(), find_matching_tokens(text)
    if any(token.nodaro_id == query or _matches_prefix(query, token) for token in matches):
        return True
    synced_at = Connection.get_current().last_success_at
    return bool(matches and synced_at and timezone.now() - synced_at < NAME_MAX_AGE)


def find_matching_tokens(text: str, *, include_deleted: bool = False) -> list[Token]:
    """Return the matches in insertion order, so a successor follows its predecessor."""
    tokens = Token.objects.order_by("pk")
    if not include_deleted:
        tokens = tokens.exclude_deleted()
    query = normalize_text(text).casefold()
    id_matches = [token for token in tokens if token.nodaro_id == query]
    exact_matches = [
        token for token in tokens if token.name == text.strip() or _matches_prefix(query, token)
    ]
    return (
        id_matches
        or exact_matches
        or [token for token in tokens if normalize_text(token.name).casefold() == query]
    )


def _matches_prefix(text: str, token: Token) -> bool:
    return text.rstrip(".") == token.prefix.rstrip(".")
