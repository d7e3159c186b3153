"""Current usage of limits other than the token budget, from the latest request log rows."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import QuerySet
from django.utils import timezone

from dashboard.nodaro import window as window_rule
from dashboard.nodaro.limit_texts import LimitScope
from dashboard.nodaro.limits import (
    LIMITS,
    PUBLISHED_LIMITS,
    FailureCause,
    LimitDefinition,
    get_limit_definition,
)
from dashboard.nodaro.window_builder import compute_windows
from dashboard.traffic.ingest.request_log import convert_to_record
from dashboard.traffic.models import RequestLog
from dashboard.traffic.models.rollups import OVERFLOW_KEY
from dashboard.traffic.queries.gateway_status import CoverageGap
from dashboard.traffic.queries.token_usage import list_route_totals
from dashboard.traffic.records import RequestRecord

LOOKBACK_PERIOD = timedelta(minutes=3)
MAX_REQUESTS_PER_ROUTE = 300
MAX_SCANNED_REQUESTS = 5000
MAX_METERED_LIMITS = 10
"""Bounds the queries for limits that are not in `PUBLISHED_LIMITS`."""

# Nodaro reports no usage for these limits, and it is not a count of recent requests.
UNCOUNTED_CAUSES = (
    FailureCause.TOKEN_BUDGET,
    FailureCause.INVITE_CAP,
    FailureCause.APP_DAILY_RUNS,
    FailureCause.VIDEO_IMPORTS,
)
# A request with one of these causes failed before, or in, the limiter.
_UNCHECKED_CAUSES = (
    FailureCause.GATEWAY_FAILURE,
    FailureCause.EDGE_ERROR,
    FailureCause.LIMITER_DOWN,
)
_ACCOUNT_SCOPES = (LimitScope.USER, LimitScope.ACCOUNT, LimitScope.USER_OR_ADDRESS)
_METERED_LIMITS = tuple(
    limit
    for limit in LIMITS
    if not limit.is_published and (limit.per_minute or limit.sends_usage_headers)
)


class BucketOwner(NamedTuple):
    """The key by which requests share a quota. With no field set, all requests share it."""

    trigger: str = ""
    session: str = ""
    token_id: int | None = None
    credential: str = ""
    """An unattributed credential, which may belong to another account."""
    prefix: str = ""
    is_account: bool = False
    method: str = ""
    """Set if each method of the route has its own quota."""


@dataclass(frozen=True, kw_only=True)
class LimitBucket:
    owner: BucketOwner
    used: int
    limit: int
    resets_in: int
    is_reported: bool = False
    """True if read from Nodaro's headers, False if counted by the gateway."""
    is_approximate: bool = False


def list_open_buckets(
    token_ids: Collection[int], gaps: Sequence[CoverageGap]
) -> dict[str, list[LimitBucket] | None]:
    """Return the buckets that have an open window, grouped by limit key.

    An idle limit has no entry. The value is None for a limit beyond `MAX_METERED_LIMITS`.
    """
    now = timezone.now()
    since = now - LOOKBACK_PERIOD
    observed_since = max([since, *(gap.end or now for gap in gaps)])
    # Skip idle routes, because each route costs a query.
    totals = [
        total for total in list_route_totals(token_ids, since=since) if total.last_at >= since
    ]
    totals.sort(key=lambda total: not total.rate_limited)
    ranks = {(total.method, total.route): rank for rank, total in enumerate(totals)}
    has_overflow = any(total.route == OVERFLOW_KEY for total in totals)
    published_limits = [
        limit
        for limit in PUBLISHED_LIMITS
        if limit.cause not in UNCOUNTED_CAUSES
        and (has_overflow or not ranks.keys().isdisjoint(limit.routes))
    ]
    other_limits = sorted(
        (limit for limit in _METERED_LIMITS if not ranks.keys().isdisjoint(limit.routes)),
        key=lambda limit: min(ranks.get(route, len(ranks)) for route in limit.routes),
    )
    return {limit.key: None for limit in other_limits[MAX_METERED_LIMITS:]} | {
        limit.key: list(_iter_buckets(limit, now, observed_since))
        for limit in (*published_limits, *other_limits[:MAX_METERED_LIMITS])
    }


def _iter_buckets(
    limit: LimitDefinition, now: datetime, observed_since: datetime
) -> Iterator[LimitBucket]:
    records_by_owner: dict[BucketOwner, list[RequestRecord]] = defaultdict(list)
    for route in dict.fromkeys(route for _, route in limit.routes):
        recent_rows = RequestLog.objects.filter(route=route, sent_at__gte=now - LOOKBACK_PERIOD)
        rows = list(recent_rows.order_by("-sent_at")[:MAX_REQUESTS_PER_ROUTE])
        if len(rows) == MAX_REQUESTS_PER_ROUTE:
            observed_since = max(observed_since, rows[-1].sent_at)
            rows += _list_accepted_before(rows[-1], recent_rows)
        for row in rows:
            record = convert_to_record(row)
            if (record.method, route) in limit.routes and _has_reached_limiter(limit, record):
                records_by_owner[_get_bucket_owner(limit, record, row.token_id)].append(record)

    for owner, records in records_by_owner.items():
        bucket = _read_reported_bucket(owner, records, now.timestamp())
        if limit.per_minute and all(record.header_limit is None for record in records):
            bucket = _compute_counted_bucket(owner, records, limit.per_minute, now, observed_since)
        if bucket:
            yield bucket


def _list_accepted_before(
    oldest: RequestLog, recent_rows: QuerySet[RequestLog]
) -> QuerySet[RequestLog]:
    """Return accepted requests before `oldest`, which a burst of 429s would otherwise displace."""
    earlier = recent_rows.filter(sent_at__lt=oldest.sent_at).order_by("-sent_at")
    accepted = RequestLog.objects.filter(pk__in=earlier[:MAX_SCANNED_REQUESTS], cause=None)
    return accepted.order_by("-sent_at")[:MAX_REQUESTS_PER_ROUTE]


def _has_reached_limiter(limit: LimitDefinition, record: RequestRecord) -> bool:
    """Return whether `record` reached the check for `limit`, even if it failed afterwards."""
    if record.status == 429:
        return (
            record.cause == limit.cause
            and get_limit_definition(record.cause, record.route, record.code) is limit
        )
    if record.header_limit is not None:
        return True
    is_unknown_trigger = limit.cause == FailureCause.WEBHOOK and record.status == 404
    is_anonymous = limit.scope == LimitScope.USER and not record.credential
    is_unchecked = record.cause in _UNCHECKED_CAUSES or record.status == 401
    return not (is_unchecked or is_unknown_trigger or is_anonymous)


def _get_bucket_owner(
    limit: LimitDefinition, record: RequestRecord, token_id: int | None
) -> BucketOwner:
    # Nodaro's header-sending limiter has a counter for each method of a route.
    method = record.method if limit.sends_usage_headers and len(limit.routes) > 1 else ""
    if limit.scope == LimitScope.TRIGGER:
        return BucketOwner(trigger=record.path)
    if limit.scope == LimitScope.SESSION:
        return BucketOwner(session=record.path)
    is_anonymous = limit.scope == LimitScope.USER_OR_ADDRESS and not record.credential
    if limit.scope == LimitScope.ADDRESS or is_anonymous:
        return BucketOwner(method=method)
    if token_id is None:
        return BucketOwner(credential=record.credential, prefix=record.prefix, method=method)
    # Headers that the table does not expect come from the per-token limiter.
    has_expected_headers = limit.sends_usage_headers or record.header_limit is None
    if limit.scope in _ACCOUNT_SCOPES and has_expected_headers:
        return BucketOwner(is_account=True, method=method)
    return BucketOwner(token_id=token_id, method=method)


def _read_reported_bucket(
    owner: BucketOwner, records: list[RequestRecord], now: float
) -> LimitBucket | None:
    """Return the bucket that the rate-limit headers report, or None if its window has closed.

    Responses can arrive out of order, so the highest usage in a window is taken as the latest.
    """
    buckets = [
        LimitBucket(
            owner=owner,
            used=max(record.header_limit - record.header_remaining, 0),
            limit=record.header_limit,
            resets_in=math.ceil(remaining_seconds),
            is_reported=True,
        )
        for record in records
        if record.header_limit and record.header_remaining is not None and record.header_reset
        if (remaining_seconds := record.sent_at + record.header_reset - now) > 0
    ]
    last_reset = max((bucket.resets_in for bucket in buckets), default=0)
    current_buckets = [
        bucket
        for bucket in buckets
        if last_reset - bucket.resets_in < window_rule.WINDOW_SECONDS / 2
    ]
    return max(current_buckets, key=lambda bucket: bucket.used, default=None)


def _compute_counted_bucket(
    owner: BucketOwner,
    records: list[RequestRecord],
    per_minute: int,
    now: datetime,
    observed_since: datetime,
) -> LimitBucket | None:
    counted_requests = [
        window_rule.CountedRequest(
            record.sent_at,
            record.sent_at + (record.duration_ms or 0) / 1000,
            rate_limited=record.status == 429,
            limit=per_minute,
        )
        for record in records
    ]
    *_, window = compute_windows(counted_requests, observed_since=observed_since.timestamp())
    remaining_seconds = window.ends_at - now.timestamp()
    if remaining_seconds <= 0:
        return None
    return LimitBucket(
        owner=owner,
        used=min(window.used, per_minute),
        limit=per_minute,
        resets_in=min(math.ceil(remaining_seconds), window_rule.WINDOW_SECONDS),
        is_approximate=not window.confirmed,
    )
