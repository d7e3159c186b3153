"""Simulation of a token's demand under the window rule, at every allowed limit."""

from collections.abc import Sequence
from datetime import timedelta
from math import ceil

from django.conf import settings
from django.db.models import Max, Min
from django.utils import timezone

from dashboard.core.periods import HOUR, from_epoch
from dashboard.nodaro import window
from dashboard.tokens.models import Token
from dashboard.tokens.validation import MAX_LIMIT, MAX_TOKENS, MIN_LIMIT
from dashboard.traffic.models import TokenActivity, UsageRollup
from dashboard.traffic.queries.gauges import get_gauges
from dashboard.traffic.records import MAX_QUEUE_SECONDS
from dashboard.tuning.demand import read_demand
from dashboard.tuning.models import DemandReplay, ReplayedLimit

ALLOWED_LIMITS = range(MIN_LIMIT, MAX_LIMIT + 1)
REPLAY_PERIOD_DAYS = 7
PEAK_PERIOD = timedelta(days=30)


def replay_demand(token: Token) -> None:
    """Replay and store the demand of the token's whole lineage, which shares its callers."""
    now = timezone.now()
    token_ids = [member.pk for member in token.get_lineage()]
    since = now - timedelta(days=min(REPLAY_PERIOD_DAYS, settings.KEEP_SUCCESSES_DAYS))
    demand = read_demand(token_ids, since=since)
    if not demand.arrival_times:
        DemandReplay.objects.filter(token=token).delete()
        _record_replayed_limit(token, 0)
        return

    rate_limited_counts = [0] * len(ALLOWED_LIMITS)
    queue_seconds: list[int | None] = [0] * len(ALLOWED_LIMITS)
    for index, limit in enumerate(ALLOWED_LIMITS):
        rate_limited_counts[index] = window.count_rate_limited(demand.arrival_times, limit=limit)
        if not rate_limited_counts[index]:
            break  # Higher limits have no 429s either.
        queue_seconds[index] = compute_required_queue_seconds(demand.arrival_times, limit=limit)

    month_rollups = UsageRollup.objects.filter(
        step=HOUR, token_id__in=token_ids, start__gte=now - PEAK_PERIOD
    )
    rate_limited_activity = TokenActivity.objects.filter(
        token__in=token_ids, rate_limited_at__gte=since
    )
    gauge = get_gauges([token])[token.pk]
    DemandReplay(
        token=token,
        computed_at=now,
        first_at=from_epoch(demand.arrival_times[0]),
        last_at=from_epoch(demand.arrival_times[-1]),
        requests=len(demand.arrival_times) - demand.run_history_count,
        runs=demand.run_history_count,
        busiest_hours=demand.sampled_hour_count,
        rate_limited_counts=rate_limited_counts,
        queue_seconds=queue_seconds,
        tokens_needed=compute_required_token_count(demand.arrival_times),
        has_unobserved_traffic=gauge.bypassed and gauge.runs_past_minute is None,
        **month_rollups.aggregate(month_peak=Max("peak"), known_since=Min("start")),
        **rate_limited_activity.aggregate(enforced_limit=Max("enforced_limit", default=0)),
    ).save()
    _record_replayed_limit(token, limit)


def _record_replayed_limit(token: Token, limit: int) -> None:
    """Store `limit` if it changed, and delete those replaced before `KEEP_FAILURES_DAYS`."""
    now, latest = timezone.now(), token.replayed_limits.last()
    if limit != (latest.limit if latest else 0):
        cutoff = now - timedelta(days=settings.KEEP_FAILURES_DAYS)
        if oldest_needed := token.replayed_limits.filter(at__lt=cutoff).last():
            token.replayed_limits.filter(pk__lt=oldest_needed.pk).delete()
        ReplayedLimit.objects.create(token=token, at=now, limit=limit)


def compute_required_queue_seconds(demand: Sequence[float], *, limit: int) -> int | None:
    """Return the queue time needed to serve all `demand`, or None above `MAX_QUEUE_SECONDS`."""
    window_start, used_count, max_queue_seconds = float("-inf"), 0, 0.0
    for arrived_at in demand:
        if arrived_at >= window_start + window.WINDOW_SECONDS:
            window_start, used_count = arrived_at, 0
        elif used_count == limit:  # The gateway detects the end of a window with a short delay.
            window_start, used_count = (
                window_start + window.WINDOW_SECONDS + window.CLOCK_TOLERANCE_SECONDS,
                0,
            )
        used_count += 1
        max_queue_seconds = max(max_queue_seconds, window_start - arrived_at)
        if max_queue_seconds > MAX_QUEUE_SECONDS:
            return None
    return ceil(max_queue_seconds)


def compute_required_token_count(demand: Sequence[float]) -> int | None:
    """Return the fewest tokens at `MAX_LIMIT` that serve `demand` round-robin with no 429s."""
    for count in range(1, MAX_TOKENS + 1):
        shares = (demand[offset::count] for offset in range(count))
        if not any(window.count_rate_limited(share, limit=MAX_LIMIT) for share in shares):
            return count
    return None
