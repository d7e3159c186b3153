"""A token's demand: the arrival times of the requests that count against its budget."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import F, Max, Min, Sum

from dashboard.core.periods import HOUR
from dashboard.traffic.models import RequestLog, RunPath, UsageRollup, WorkflowRun

MAX_REPLAYED_REQUESTS = 50_000
ONE_HOUR = timedelta(seconds=HOUR)


@dataclass(frozen=True)
class Demand:
    arrival_times: list[float]
    """Epoch seconds, ascending."""
    run_history_count: int
    """The number of arrivals known only from run history."""
    sampled_hour_count: int | None
    """The number of hours sampled, or None if the demand is complete."""


def read_demand(token_ids: Collection[int], *, since: datetime) -> Demand:
    """Return the demand from the first whole hour after `since`.

    Above `MAX_REPLAYED_REQUESTS`, return only the busiest hours.
    """
    hours, is_complete = _select_hours(token_ids, since)
    request_times: list[float] = []
    run_times: list[float] = []
    for start, end in _merge_adjacent_hours(hours):
        request_times += _read_request_times(token_ids, start, end)
        run_times += _read_run_times(token_ids, start, end)
    return Demand(
        sorted(request_times + run_times), len(run_times), None if is_complete else len(hours)
    )


def compute_arrival_time(sent_at: datetime, waited_ms: float) -> float:
    """Return the epoch seconds at which a request arrived, before any queue time."""
    return sent_at.timestamp() - waited_ms / 1000


def _select_hours(token_ids: Collection[int], since: datetime) -> tuple[list[datetime], bool]:
    hourly_usage = (
        UsageRollup.objects.filter(step=HOUR, token_id__in=token_ids, start__gte=since)
        .exclude(accepted__gt=0, start__lte=_get_log_start(since) - ONE_HOUR)
        .values("start")
        .annotate(
            rows=Sum(F("requests") + F("extra_runs")), load=Max(F("peak") + F("rate_limited"))
        )
        .order_by("-load", "-start")
    )
    hours: list[datetime] = []
    remaining_rows = MAX_REPLAYED_REQUESTS
    for start, row_count in hourly_usage.values_list("start", "rows"):
        remaining_rows -= row_count
        if remaining_rows < 0:
            return hours or [start], False
        hours.append(start)
    return hours, True


def _get_log_start(since: datetime) -> datetime:
    """Return the time of the oldest logged success, or `since` if there is none.

    At its size cap the database prunes successes early, so earlier hours contain only 429s.
    """
    oldest_times = (
        RequestLog.objects.filter(status=status).aggregate(at=Min("sent_at"))["at"]
        for status in (200, 202)
    )
    return min(filter(None, oldest_times), default=since)


def _merge_adjacent_hours(hours: list[datetime]) -> list[tuple[datetime, datetime]]:
    """Merge adjacent `hours` into (start, end) ranges, so that each needs one query."""
    starts, ends = set(hours), {hour + ONE_HOUR for hour in hours}
    return list(zip(sorted(starts - ends), sorted(ends - starts), strict=True))


def _read_request_times(token_ids: Collection[int], start: datetime, end: datetime) -> list[float]:
    counted_requests = RequestLog.objects.filter(
        token__in=token_ids, sent_at__gte=start, sent_at__lt=end, counted=True
    )
    rows = counted_requests.order_by("-sent_at").values_list("sent_at", "waited_ms")[
        :MAX_REPLAYED_REQUESTS
    ]
    return [compute_arrival_time(sent_at, waited_ms) for sent_at, waited_ms in rows]


def _read_run_times(token_ids: Collection[int], start: datetime, end: datetime) -> list[float]:
    unmatched_runs = WorkflowRun.objects.filter(
        token__in=token_ids,
        started_at__gte=start,
        started_at__lt=end,
        via__in=[RunPath.DIRECT, RunPath.UNATTRIBUTED],
    )
    return [at.timestamp() for at in unmatched_runs.values_list("started_at", flat=True)]
