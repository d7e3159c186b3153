"""Detection of requests that reach Nodaro without passing through a gateway."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from dashboard.nodaro import window as rule
from dashboard.tokens.models import Token
from dashboard.traffic.models import RequestLog, StoredWindow, TokenActivity
from dashboard.traffic.queries.gateway_status import (
    CoverageGapKind,
    GatewayStatus,
    list_coverage_gaps,
)
from dashboard.traffic.records import MAX_QUEUE_SECONDS

BYPASS_TTL = timedelta(minutes=15)
LAST_USE_TOLERANCE = timedelta(seconds=15)
"""Maximum difference between Nodaro's `lastUsedAt` and the local time of the same request."""


class GatewayObservation(NamedTuple):
    """A token's activity as observed by the gateway."""

    first_seen_at: datetime
    seen_at: datetime
    credential: str
    has_last_use: bool


def get_gateway_observations(token_ids: list[int]) -> dict[int, GatewayObservation]:
    last_use = OuterRef("token__last_used_at")
    # A queued request is logged at its last attempt, but `lastUsedAt` may be an earlier one.
    around_last_use = RequestLog.objects.filter(
        Q(sent_at__lte=last_use + LAST_USE_TOLERANCE) | Q(waited_ms__gt=0),
        token=OuterRef("token"),
        sent_at__gte=last_use - LAST_USE_TOLERANCE,
        sent_at__lte=last_use + LAST_USE_TOLERANCE + timedelta(seconds=MAX_QUEUE_SECONDS),
    )
    rows = TokenActivity.objects.filter(token__in=token_ids).values_list(
        "token", "first_seen_at", "seen_at", "token__credential", Exists(around_last_use)
    )
    return {token_id: GatewayObservation(*row) for token_id, *row in rows}


def is_last_use_unobserved(
    token: Token, observation: GatewayObservation, gateway: GatewayStatus
) -> bool:
    """Return whether no gateway request corresponds to the token's `last_used_at`."""
    used_at = token.last_used_at
    if used_at is None or gateway.complete_until is None or used_at < observation.first_seen_at:
        return False
    if gateway.running_count and used_at + LAST_USE_TOLERANCE > gateway.complete_until:
        return False
    if used_at > observation.seen_at + LAST_USE_TOLERANCE:
        return gateway.is_fresh
    is_recent = timezone.now() - used_at < BYPASS_TTL
    return is_recent and not (
        observation.has_last_use or gateway.queued_counts[observation.credential]
    )


def find_tokens_with_unexplained_429s(
    token_ids: list[int], gateway: GatewayStatus, now: datetime
) -> set[int]:
    """Return the ids of tokens with a 429 that no late or lost record can explain."""
    if gateway.complete_until is None:
        return set()
    since = now - BYPASS_TTL
    unexplained = StoredWindow.objects.filter(
        token__in=token_ids,
        opened_at__gt=since.timestamp(),
        unexplained_at__lte=gateway.complete_until.timestamp(),
    ).values_list("token", "unexplained_at")
    max_window_span = timedelta(seconds=rule.MAX_WINDOW_SPAN_SECONDS)
    unobserved_periods = [
        (gap.start.timestamp(), ((gap.end or now) + max_window_span).timestamp())
        for gap in (list_coverage_gaps(since=since - max_window_span) if unexplained else [])
        if gap.kind != CoverageGapKind.STOPPED
    ]
    return {
        token_id
        for token_id, unexplained_at in unexplained
        if unexplained_at
        and not any(start <= unexplained_at <= end for start, end in unobserved_periods)
    }
