"""Identification of leaked tokens, and the status of their revocation at Nodaro."""

import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from django.utils import timezone

from dashboard.core.fingerprints import load_fingerprint_function
from dashboard.core.text import normalize_text
from dashboard.rotation.errors import NoSecretFoundError, OAuthAppTokenError, UnknownSecretError
from dashboard.rotation.migration_status import LAST_USED_LAG, get_last_accepted_at
from dashboard.tokens.models import PROPAGATION_DELAY, Token
from dashboard.traffic.queries.enforcement import find_unenforced_revocations
from dashboard.traffic.queries.gateway_status import get_gateway_status
from dashboard.traffic.queries.run_sync_status import RunSyncState, get_run_sync_status
from dashboard.traffic.queries.token_usage import get_last_uses

SECRET_PATTERN = re.compile(r"(ndr_[0-9a-f]{4})([0-9a-f]{60})?")


class LeakCandidate(NamedTuple):
    token: Token
    is_exact_match: bool
    """True if the full secret matched; False if only its prefix, which is not unique, did."""


def find_leak_candidates(text: str) -> list[LeakCandidate]:
    """Return the tokens whose secrets may be in `text`, such as a header, log line or file."""
    text = normalize_text(text).lower()
    if not (matches := list(SECRET_PATTERN.finditer(text))):
        if "ndr_app_" in text:
            raise OAuthAppTokenError
        raise NoSecretFoundError

    fingerprint = load_fingerprint_function()
    prefix_by_fingerprint = {
        fingerprint(match[0].encode()): match[1] for match in matches if match[2]
    }
    exact_matches = Token.objects.filter(credential__fingerprint__in=prefix_by_fingerprint)
    is_exact_by_token = dict.fromkeys(exact_matches, True)
    for matched_fingerprint in exact_matches.values_list("credential__fingerprint", flat=True):
        del prefix_by_fingerprint[matched_fingerprint]
    partial_prefixes = {match[1] for match in matches if not match[2]}
    for token in Token.objects.select_related("credential"):
        prefix = token.prefix.rstrip(".")
        if prefix in partial_prefixes or (
            prefix in prefix_by_fingerprint.values() and not hasattr(token, "credential")
        ):
            is_exact_by_token.setdefault(token, False)
    if not is_exact_by_token:
        raise UnknownSecretError
    return [LeakCandidate(token, is_exact) for token, is_exact in is_exact_by_token.items()]


class LeakExposure(StrEnum):
    OPEN = "open"  # Not disabled yet.
    CLOSING = "closing"  # Disabled less than `PROPAGATION_DELAY` ago.
    STILL_ACCEPTED = "still_accepted"
    CLOSED = "closed"


@dataclass(frozen=True, kw_only=True)
class LeakStatus:
    exposure: LeakExposure
    closes_at: datetime | None
    last_accepted_at: datetime | None
    possibly_accepted_until: datetime | None
    """The end of the period in which Nodaro's lagging last use may hide later requests."""
    last_rejected_at: datetime | None
    """The time of the gateway's latest request, if that is after the last accepted one."""
    is_observed_by_gateway: bool
    is_observed_by_run_history: bool


def get_leak_status(token: Token) -> LeakStatus:
    now = timezone.now()
    closes_at = token.retired_at + PROPAGATION_DELAY if token.retired_at else None
    late_accept_times = [
        revocation.accepted_at
        for revocation in find_unenforced_revocations()
        if revocation.token == token
    ]
    if closes_at is None:
        exposure = LeakExposure.OPEN
    elif now < closes_at:
        exposure = LeakExposure.CLOSING
    elif late_accept_times and now < late_accept_times[0] + PROPAGATION_DELAY:
        exposure = LeakExposure.STILL_ACCEPTED
    else:
        exposure = LeakExposure.CLOSED

    accepted_at, seen_at = get_last_accepted_at(token), get_last_uses([token.pk])[token.pk].seen_at
    rejected_after = max(filter(None, [accepted_at, token.retired_at]), default=now)
    return LeakStatus(
        exposure=exposure,
        closes_at=closes_at,
        last_accepted_at=accepted_at,
        possibly_accepted_until=_get_unreported_use_end(token, accepted_at, closes_at),
        last_rejected_at=seen_at if seen_at and seen_at > rejected_after else None,
        is_observed_by_gateway=seen_at is not None and get_gateway_status().is_fresh,
        is_observed_by_run_history=get_run_sync_status().state == RunSyncState.OK,
    )


def _get_unreported_use_end(
    token: Token, accepted_at: datetime | None, closes_at: datetime | None
) -> datetime | None:
    if not (token.last_used_at and accepted_at):
        return None
    end = min(filter(None, [token.last_used_at + LAST_USED_LAG, closes_at, timezone.now()]))
    return end if end > accepted_at else None
