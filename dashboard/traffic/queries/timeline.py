"""Request counts over time, from a rollup that supports the filters or else from raw rows."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import starmap
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from dashboard.core.periods import DAY, HOUR, MINUTE, from_epoch
from dashboard.nodaro.limits import LIMIT_CAUSES, FailureCause
from dashboard.nodaro.outcomes import Outcome, classify_outcome
from dashboard.tokens.models import Token
from dashboard.traffic.models import CallerRollup, CauseRollup, RouteRollup, UsageRollup
from dashboard.traffic.models.rollups import OVERFLOW_KEY, UNATTRIBUTED_TOKEN_ID, Rollup
from dashboard.traffic.queries.outcomes import REQUEST_COUNT_FIELDS, OutcomeCounts
from dashboard.traffic.queries.rollup_periods import (
    QUARTER_HOUR,
    align_period,
    build_rollup_condition,
    get_finest_step,
    round_to_nearest_hour,
)
from dashboard.traffic.queries.search import RequestSearch
from dashboard.traffic.retention.policy import get_log_retention_cutoff

BAR_STEP_SECONDS = (
    1,
    5,
    15,
    MINUTE,
    5 * MINUTE,
    QUARTER_HOUR,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    DAY,
    7 * DAY,
)
MAX_BARS = 170
MAX_RAW_ROWS = 1000

FILTERS_BY_ROLLUP: dict[type[Rollup], set[str]] = {
    UsageRollup: {"token_id"},
    CauseRollup: {"token_id", "cause", "subject", "address", "client"},
    CallerRollup: {"token_id", "address", "client"},
    RouteRollup: {"token_id", "route"},
}
_OUTCOME_BY_CAUSE: dict[str, Outcome] = {
    FailureCause.INVALID_TOKEN: Outcome.AUTH_ERROR,
    FailureCause.OUT_OF_CREDITS: Outcome.OUT_OF_CREDITS,
    FailureCause.GATEWAY_FAILURE: Outcome.GATEWAY_ERROR,
    FailureCause.LIMITER_DOWN: Outcome.UPSTREAM_ERROR,
    FailureCause.UPSTREAM_ERROR: Outcome.UPSTREAM_ERROR,
    FailureCause.EDGE_ERROR: Outcome.UPSTREAM_ERROR,
    FailureCause.RESPONSE_TIMEOUT: Outcome.UPSTREAM_ERROR,
    FailureCause.TRUNCATED_RESPONSE: Outcome.UPSTREAM_ERROR,
}


class _RequestCount(NamedTuple):
    at: datetime
    requests: int
    rate_limited: int
    outcomes: OutcomeCounts = OutcomeCounts()


@dataclass(frozen=True, kw_only=True)
class RequestTimeline:
    """Total and rate-limited request counts, keyed by the start of each bar."""

    since: datetime
    """With `until`, the counted period. For rollups it is aligned by `align_period`."""
    until: datetime
    starts: range
    requests: Counter[int]
    rate_limited: Counter[int]
    outcomes: dict[int, OutcomeCounts]
    """Finished requests by outcome, for every bar."""
    is_raw: bool = False
    """Whether the counts come from the log, whose retention is shorter than the rollups'."""
    ignored_filters: Collection[str] = ()
    """The columns whose filters could not be applied."""
    has_overflow: bool = False
    """Whether keys were merged into overflow rows, so that some matches may be missing."""


def build_request_timeline(
    search: RequestSearch, *, since: datetime, until: datetime
) -> RequestTimeline:
    if search.statuses == [429] and not search.causes:
        search = replace(search, statuses=(), causes=LIMIT_CAUSES)
    filters = set(search.filters)
    # CauseRollup contains only requests that have a cause.
    candidates = [
        model for model in FILTERS_BY_ROLLUP if model is not CauseRollup or "cause" in filters
    ]
    model = max(candidates, key=lambda candidate: len(filters & FILTERS_BY_ROLLUP[candidate]))
    ignored_filters = filters - FILTERS_BY_ROLLUP[model]
    min_step_seconds = max(min(model.STEPS), get_finest_step(since))
    preferred_starts = _compute_bar_starts(since, until, min_step_seconds=1)

    is_log_retained = since >= get_log_retention_cutoff(failures_only="cause" in filters)
    if ignored_filters or (is_log_retained and preferred_starts.step < min_step_seconds):
        page = replace(search, since=since, until=until).fetch_page(
            "status", "code", "cause", "duration_ms", "open_at", size=MAX_RAW_ROWS
        )
        if page.next_cursor is None:
            counts = map(_count_request, page.rows)
            return replace(_sum_counts(since, until, preferred_starts, counts), is_raw=True)

    since, until = align_period(since, until, min_step_seconds=min(model.STEPS))
    starts = _compute_bar_starts(since, until, min_step_seconds=min_step_seconds)
    reader = _RollupReader(search, since, until, minutes_only=starts.step < HOUR)
    timeline = _sum_counts(since, until, starts, reader.iterate_counts(model))
    return replace(
        timeline, ignored_filters=ignored_filters, has_overflow=reader.has_overflow(model)
    )


def _count_request(row: Any) -> _RequestCount:
    outcomes = OutcomeCounts()
    if row.open_at is None and (row.status is not None or row.duration_ms is not None):
        outcome = classify_outcome(status=row.status, code=row.code, cause=row.cause)
        outcomes = OutcomeCounts(**{str(outcome): 1})
    return _RequestCount(row.sent_at, 1, row.cause in LIMIT_CAUSES, outcomes)


def _count_cause(at: datetime, cause: str, count: int) -> _RequestCount:
    outcome = Outcome.RATE_LIMITED if cause in LIMIT_CAUSES else _OUTCOME_BY_CAUSE.get(cause)
    outcomes = OutcomeCounts(**{str(outcome or "unclassified"): count})
    return _RequestCount(at, count, outcomes.rate_limited, outcomes)


def _compute_bar_starts(since: datetime, until: datetime, *, min_step_seconds: int) -> range:
    """Return the bar start times, aligned to the active time zone to the nearest hour."""
    first, last = since.timestamp(), until.timestamp()
    valid_steps = (
        step
        for step in BAR_STEP_SECONDS
        if step >= min_step_seconds and last - first <= step * MAX_BARS
    )
    step = next(valid_steps, BAR_STEP_SECONDS[-1])
    offset = (timezone.localtime(since).utcoffset() or timedelta()).total_seconds()
    if step == QUARTER_HOUR and offset % HOUR == 0:
        step = HOUR  # Reads 24 rollups per token and day instead of 1,440.
    offset_seconds = -int(round_to_nearest_hour(from_epoch(-offset)).timestamp())
    return range(
        int((first + offset_seconds) // step * step) - offset_seconds, math.ceil(last), step
    )


def _sum_counts(
    since: datetime, until: datetime, starts: range, counts: Iterable[_RequestCount]
) -> RequestTimeline:
    timeline = RequestTimeline(
        since=since,
        until=until,
        starts=starts,
        requests=Counter(),
        rate_limited=Counter(),
        outcomes=dict.fromkeys(starts, OutcomeCounts()),
    )
    for count in counts:
        start = starts[int(count.at.timestamp() - starts.start) // starts.step]
        timeline.requests[start] += count.requests
        timeline.rate_limited[start] += count.rate_limited
        timeline.outcomes[start] = timeline.outcomes[start].merge(count.outcomes)
    return timeline


class _RollupReader:
    def __init__(
        self, search: RequestSearch, since: datetime, until: datetime, *, minutes_only: bool
    ) -> None:
        self.filters = search.filters
        # Listing every token lets the database use the indexes that start with `token_id`.
        token_ids = search.token_ids or [None, *Token.objects.values_list("pk", flat=True)]
        rollup_ids = [token_id or UNATTRIBUTED_TOKEN_ID for token_id in token_ids]
        self.scope = build_rollup_condition(rollup_ids, since, until, minutes_only=minutes_only)

    def iterate_counts(self, model: type[Rollup]) -> Iterator[_RequestCount]:
        rows = self._query_rows(model, **self._get_applicable_filters(model))
        if model is CauseRollup:
            # A failed run has a cause but is not a request.
            rows = rows.exclude(cause=FailureCause.RUN_FAILED).values_list("start", "cause")
            yield from starmap(_count_cause, rows.annotate(Sum("count")))
        else:
            sums: list[Any] = [Sum(name) for name in ("rate_limited", *REQUEST_COUNT_FIELDS)]
            for at, limited_count, *values in rows.annotate(*sums):
                columns = dict(zip(REQUEST_COUNT_FIELDS, values, strict=True))
                yield _RequestCount(
                    at,
                    columns["requests"],
                    0 if model is UsageRollup else limited_count,
                    OutcomeCounts.from_columns(columns),
                )
        if model is UsageRollup:
            # Unclassified rows count only budget 429s, so read all 429s from CauseRollup.
            limited = self._query_rows(CauseRollup, cause=LIMIT_CAUSES).annotate(Sum("count"))
            yield from (_RequestCount(at, 0, count) for at, count in limited)

    def has_overflow(self, model: type[Rollup]) -> bool:
        overflow_fields = {
            name for names in model.OVERFLOW_STAGES for name in names
        } & self._get_applicable_filters(model).keys()
        is_overflow = Q(*((name, OVERFLOW_KEY) for name in overflow_fields), _connector=Q.OR)
        return bool(overflow_fields) and self._query_rows(model).filter(is_overflow).exists()

    def _get_applicable_filters(self, model: type[Rollup]) -> dict[str, Collection[object]]:
        names = FILTERS_BY_ROLLUP[model] - {"token_id"}
        return {name: values for name, values in self.filters.items() if name in names}

    def _query_rows(self, model: type[Rollup], **filters: Collection[object]) -> QuerySet[Any]:
        condition = Q(*((f"{name}__in", values) for name, values in filters.items()))
        return model._default_manager.filter(self.scope, condition).values_list("start")
