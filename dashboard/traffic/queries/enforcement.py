"""Token changes that Nodaro saved but does not enforce."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from dashboard.nodaro.window import CLOCK_TOLERANCE_SECONDS, WINDOW_SECONDS
from dashboard.tokens.models import PROPAGATION_DELAY, Token
from dashboard.traffic.ingest.run_matching import CLOCK_SKEW_TOLERANCE
from dashboard.traffic.models import TokenActivity
from dashboard.traffic.queries.token_usage import get_last_uses

LIMIT_MISMATCH_TTL = timedelta(hours=1)
UNENFORCED_REVOCATION_TTL = timedelta(days=1)


class LimitMismatch(NamedTuple):
    token: Token
    enforced_limit: int
    rate_limited_at: datetime


class UnenforcedRevocation(NamedTuple):
    token: Token
    accepted_at: datetime


def find_limit_mismatches() -> list[LimitMismatch]:
    """Return the tokens rate limited at other than their saved limit, after propagation."""
    activities = TokenActivity.objects.select_related("token").filter(
        rate_limited_at__gt=timezone.now() - LIMIT_MISMATCH_TTL, token__deleted_at=None
    )
    mismatches = []
    for activity in activities:
        token, limit, rate_limited_at = (
            activity.token,
            activity.enforced_limit,
            activity.rate_limited_at,
        )
        if not (limit and rate_limited_at and token.propagated_at) or limit == token.rate_limit:
            continue
        later_windows = token.windows.filter(
            opened_at__gt=rate_limited_at.timestamp() - WINDOW_SECONDS - CLOCK_TOLERANCE_SECONDS
        )
        windows_over_old_limit = later_windows.filter(accepted__gt=limit, limit=None)
        if rate_limited_at > token.propagated_at and not windows_over_old_limit.exists():
            mismatches.append(LimitMismatch(token, limit, rate_limited_at))
    return mismatches


def find_unenforced_revocations() -> list[UnenforcedRevocation]:
    """Return the disabled or deleted tokens that Nodaro accepted after `PROPAGATION_DELAY`."""
    revoked = Token.objects.filter(Q(disabled_at__isnull=False) | Q(deleted_at__isnull=False))
    tokens = revoked.in_bulk()
    cutoff = timezone.now() - UNENFORCED_REVOCATION_TTL
    revocations = []
    for pk, last_use in get_last_uses(tokens).items():
        deadline = max((tokens[pk].retired_at or cutoff) + PROPAGATION_DELAY, cutoff)
        evidence = [(last_use.accepted_at, timedelta(0)), (last_use.run_at, CLOCK_SKEW_TOLERANCE)]
        if late_uses := [
            used_at for used_at, tolerance in evidence if used_at and used_at > deadline + tolerance
        ]:
            revocations.append(UnenforcedRevocation(tokens[pk], max(late_uses)))
    return revocations
