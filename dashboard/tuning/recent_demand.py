"""A token's requests per minute around a 429, read from a bounded number of rows."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import F, Q
from django.utils import timezone

from dashboard.core.periods import MINUTE
from dashboard.nodaro.window import WINDOW_SECONDS
from dashboard.traffic.models import RequestLog, UsageRollup
from dashboard.tuning.demand import compute_arrival_time
from dashboard.tuning.rate import estimate_requests_per_minute

DEMAND_PERIOD = timedelta(minutes=5)
CURRENT_TIME_TOLERANCE = timedelta(seconds=5)
MAX_SCANNED_ROWS = 5000
MAX_COUNTED_ROWS = 500


class DemandPeriod(NamedTuple):
    token_id: int
    start: datetime
    end: datetime


def is_current_time(at: datetime) -> bool:
    """Return whether `at` is the time of the current page load, rather than of a past report."""
    return timezone.now() - at < CURRENT_TIME_TOLERANCE


def build_demand_period(token_id: int, *, rate_limited_at: datetime, at: datetime) -> DemandPeriod:
    """Return the period from before `rate_limited_at` to the end of its window, as of `at`."""
    end = min(at, rate_limited_at + timedelta(seconds=WINDOW_SECONDS))
    return DemandPeriod(token_id, rate_limited_at - DEMAND_PERIOD, end)


def read_recent_demands(periods: Collection[DemandPeriod]) -> dict[DemandPeriod, int]:
    """Return the requests per minute in each of `periods`, in two queries."""
    if not periods:
        return {}
    requests, minutes = _read_requests(periods), _read_minute_counts(periods)
    demands = {}
    for period in periods:
        token_id, start, end = period
        arrival_times = sorted(at for sent_at, at in requests[token_id] if start <= sent_at <= end)
        # The minute that contains a past `end` may include later requests.
        last_minute = end if is_current_time(end) else end - timedelta(seconds=MINUTE)
        # Rollups also include run history, pruned requests and those beyond the row limits.
        counts = [count for minute, count in minutes[token_id] if start <= minute <= last_minute]
        rate = estimate_requests_per_minute(arrival_times, now=end.timestamp())
        demands[period] = max([rate, *counts])
    return demands


def _read_requests(periods: Collection[DemandPeriod]) -> dict[int, list[tuple[datetime, float]]]:
    """Return the send and arrival times of the latest counted requests, by token id."""
    conditions = []
    for token_id, start, end in periods:
        scanned = RequestLog.objects.filter(token=token_id, sent_at__range=(start, end))
        counted = RequestLog.objects.filter(
            pk__in=scanned.order_by("-sent_at")[:MAX_SCANNED_ROWS], counted=True
        )
        conditions.append(Q(pk__in=counted.order_by("-sent_at")[:MAX_COUNTED_ROWS]))
    rows = RequestLog.objects.filter(Q(*conditions, _connector=Q.OR))
    requests = defaultdict(list)
    for token_id, sent_at, waited_ms in rows.values_list("token", "sent_at", "waited_ms"):
        requests[token_id].append((sent_at, compute_arrival_time(sent_at, waited_ms)))
    return requests


def _read_minute_counts(periods: Collection[DemandPeriod]) -> dict[int, list[tuple[datetime, int]]]:
    conditions = [
        Q(step=MINUTE, token_id=token_id, start__range=(start, end))
        for token_id, start, end in periods
    ]
    rows = UsageRollup.objects.filter(Q(*conditions, _connector=Q.OR)).values_list(
        "token_id", "start", F("accepted") + F("extra_runs") + F("rate_limited")
    )
    minutes = defaultdict(list)
    for token_id, minute, count in rows:
        minutes[token_id].append((minute, count))
    return minutes
