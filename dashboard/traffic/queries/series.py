"""Usage time series for sparklines and charts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from dashboard.core.periods import HOUR, MINUTE, from_epoch
from dashboard.nodaro.window import LimitStep
from dashboard.tokens.models import Token
from dashboard.tokens.queries import get_lineage_limit_steps
from dashboard.traffic.models import TokenActivity, UsageRollup
from dashboard.traffic.models.rollups import RUN_RESULT_FIELDS
from dashboard.traffic.queries.gateway_status import list_observed_periods
from dashboard.traffic.queries.outcomes import REQUEST_COUNT_FIELDS, OutcomeCounts
from dashboard.traffic.queries.run_sync_status import RunSyncStatus, get_run_sync_status


class SeriesSpan(NamedTuple):
    """The number and duration of a series' points. The last point includes the current time."""

    point_count: int
    step_seconds: int


SPARKLINE_SPAN = SeriesSpan(30, MINUTE)
SERIES_SPANS = {
    "hour": SeriesSpan(60, MINUTE),
    "day": SeriesSpan(96, 15 * MINUTE),
    "week": SeriesSpan(168, HOUR),
    "month": SeriesSpan(120, 6 * HOUR),
}


@dataclass(frozen=True, kw_only=True, slots=True)
class UsagePoint:
    """One point of a usage series. A value is None if its source did not cover the period."""

    start: datetime
    counted: int | None
    """Requests that spent budget, with any outcome, from both sources, each counted once."""
    accepted: int | None
    """The part of `counted` that succeeded."""
    counted_errors: int | None
    """The part of `counted` that did not succeed. The remainder is open or unclassified."""
    outcomes: OutcomeCounts | None
    """Finished requests on any route."""
    finished_runs: int | None
    failed_runs: int | None
    peak: int | None
    """The peak window usage, or the busiest minute with only run history. Comparable to `limit`."""
    rate_limited: int | None
    requests: int | None
    """On any route."""
    runs: int | None
    limit: int | None = None
    """The highest saved limit during the period. None in sparklines."""


def get_sparklines(
    tokens: Sequence[Token], *, history: RunSyncStatus | None = None
) -> dict[int, list[UsagePoint]]:
    """Return each token's series for the past 30 minutes, by token id."""
    builder = _SeriesBuilder(
        [token.pk for token in tokens], SPARKLINE_SPAN, history or get_run_sync_status()
    )
    return {
        token.pk: [builder.build_point([token.pk], start) for start in builder.starts]
        for token in tokens
    }


def get_usage_series(
    tokens: Sequence[Token], span: SeriesSpan, *, history: RunSyncStatus | None = None
) -> list[UsagePoint]:
    """Return the combined series of `tokens`, such as a rotation's lineage."""
    token_ids = [token.pk for token in tokens]
    builder = _SeriesBuilder(token_ids, span, history or get_run_sync_status())
    limits = get_lineage_limit_steps(tokens)
    return [
        builder.build_point(
            token_ids, start, _find_highest_limit(limits, start, start + span.step_seconds)
        )
        for start in builder.starts
    ]


_USAGE_FIELDS = (
    *("peak", "accepted", "counted_successes", "counted_errors", "rate_limited"),
    *("runs", "extra_runs", *RUN_RESULT_FIELDS, *REQUEST_COUNT_FIELDS),
)


class _SeriesBuilder:
    def __init__(self, token_ids: list[int], span: SeriesSpan, history: RunSyncStatus) -> None:
        self.step_seconds = span.step_seconds
        last_start = int(timezone.now().timestamp() // span.step_seconds * span.step_seconds)
        self.starts = range(
            last_start - (span.point_count - 1) * span.step_seconds,
            last_start + 1,
            span.step_seconds,
        )
        since = from_epoch(self.starts[0])

        self.rows: dict[tuple[int, int], list[list[int]]] = defaultdict(list)
        step = MINUTE if span.step_seconds < HOUR else HOUR
        usage = UsageRollup.objects.filter(step=step, token_id__in=token_ids, start__gte=since)
        for token_id, timestamp, *row in usage.values_list("token_id", "start", *_USAGE_FIELDS):
            self.rows[token_id, self._get_step_start(timestamp)].append(row)

        activities = TokenActivity.objects.filter(token__in=token_ids).values_list(
            "token", "first_seen_at"
        )
        self.first_seen = {
            token_id: self._get_step_start(timestamp) for token_id, timestamp in activities
        }
        self.gateway_covered_starts = {
            start
            for period in list_observed_periods(since=since)
            for start in self._list_step_starts(*period)
        }
        self.history_covered_starts = range(0)
        if history.covers_since and history.read_at:
            # Polling lags by a few seconds, which is not a gap.
            self.history_covered_starts = self._list_step_starts(
                history.covers_since, history.read_at + timedelta(seconds=30)
            )

    def build_point(self, token_ids: list[int], start: int, limit: int | None = None) -> UsagePoint:
        rows = [row for token_id in token_ids for row in self.rows.get((token_id, start), ())]
        columns = list(zip(*rows, strict=True)) or [(0,)] * len(_USAGE_FIELDS)
        total: dict[str, int] = dict(zip(_USAGE_FIELDS, map(sum, columns), strict=True))
        is_seen = any(self.first_seen.get(token_id, start + 1) <= start for token_id in token_ids)
        by_gateway = total["requests"] > 0 or (is_seen and start in self.gateway_covered_starts)
        by_history = (
            total["runs"] > 0 or total["finished_runs"] > 0 or start in self.history_covered_starts
        )
        is_covered = by_gateway or by_history
        return UsagePoint(
            start=from_epoch(start),
            counted=total["accepted"] + total["extra_runs"] if is_covered else None,
            accepted=max(total["counted_successes"], 0) + total["extra_runs"]
            if is_covered
            else None,
            counted_errors=max(total["counted_errors"], 0) if by_gateway else None,
            outcomes=OutcomeCounts.from_columns(total) if by_gateway else None,
            finished_runs=total["finished_runs"] if by_history else None,
            failed_runs=total["failed_runs"] if by_history else None,
            peak=max(columns[_USAGE_FIELDS.index("peak")]) if is_covered else None,
            rate_limited=total["rate_limited"] if by_gateway else None,
            requests=total["requests"] if by_gateway else None,
            runs=total["runs"] if by_history else None,
            limit=limit,
        )

    def _get_step_start(self, timestamp: datetime) -> int:
        return int(timestamp.timestamp() // self.step_seconds * self.step_seconds)

    def _list_step_starts(self, start: datetime, end: datetime) -> range:
        first = max(self._get_step_start(start), self.starts[0])
        return range(first, self._get_step_start(end) + 1, self.step_seconds)


def _find_highest_limit(limits: list[LimitStep], start: int, end: int) -> int | None:
    initial_limit = [step.limit for step in limits if step.since <= start][-1:]
    return max(
        initial_limit + [step.limit for step in limits if start < step.since < end], default=None
    )
