"""Usage and 429s for every limit, and the errors that are not rate limits."""

from collections import defaultdict
from dataclasses import dataclass

from django.db.models import Sum

from dashboard.core.periods import MINUTE, get_past_hour_start
from dashboard.incidents.remedies import Remedy
from dashboard.nodaro.limits import (
    LIMITS,
    OTHER_CAUSES,
    FailureCause,
    LimitDefinition,
    get_limit_definition,
)
from dashboard.status.buckets import list_open_buckets
from dashboard.status.failures import FailureSummary
from dashboard.status.meters import UsageMeter, build_meters
from dashboard.status.notes import StatusNote
from dashboard.status.overview import Overview
from dashboard.tokens.models import Token
from dashboard.traffic.models import UsageRollup
from dashboard.traffic.models.rollups import OVERFLOW_KEY, UNATTRIBUTED_TOKEN_ID
from dashboard.traffic.queries.outcomes import REQUEST_COUNT_FIELDS, OutcomeCounts
from dashboard.traffic.queries.run_sync_status import RunSyncState

# The response of each cause that is not a limit. High latency has none: it is not a failure.
ERROR_RESPONSES = {
    FailureCause.OUT_OF_CREDITS: "402",
    FailureCause.UPSTREAM_ERROR: "5xx",
    FailureCause.EDGE_ERROR: "5xx (HTML)",
    FailureCause.RESPONSE_TIMEOUT: "",
    FailureCause.TRUNCATED_RESPONSE: "",
    FailureCause.RUN_FAILED: "",
    FailureCause.LIMITER_DOWN: "503 rate_limit_unavailable",
    FailureCause.INVALID_TOKEN: "401 unauthorized",
    FailureCause.GATEWAY_FAILURE: "502, 503, 504 gateway_…",
}
MAX_METERS = 10
MAX_FAILURE_GROUPS = 3


@dataclass(frozen=True, kw_only=True)
class LimitStatus:
    limit: LimitDefinition
    meters: list[UsageMeter]
    """The meters with the highest utilization, in a stable order."""
    omitted_meter_count: int
    usage_note: StatusNote | None
    """The reason that some or all meters are missing."""
    failures: list[FailureSummary]
    """Failures of the past hour, highest priority first."""

    @property
    def error_response(self) -> str:
        return ERROR_RESPONSES[self.limit.cause]

    @property
    def is_from_run_history(self) -> bool:
        return self.limit.cause == FailureCause.RUN_FAILED

    @property
    def failure_count(self) -> int:
        return sum(failure.group.count for failure in self.failures)

    @property
    def is_ongoing(self) -> bool:
        return any(failure.is_ongoing for failure in self.failures)

    @property
    def single_route(self) -> str:
        """The log filter for a route limit whose 429s are all on one route, or an empty string."""
        routes = {failure.group.route for failure in self.failures} - {OVERFLOW_KEY}
        return (
            routes.pop()
            if self.limit.cause == FailureCause.ROUTE_LIMIT and len(routes) == 1
            else ""
        )

    @property
    def single_code(self) -> str:
        """The log filter for a route limit with its own error code, or an empty string."""
        subjects = {failure.group.subject for failure in self.failures}
        return self.limit.key if subjects == {self.limit.key} else ""

    @property
    def top_failures(self) -> list[FailureSummary]:
        return sorted(
            self.failures[:MAX_FAILURE_GROUPS], key=lambda failure: failure.group.first_at
        )

    @property
    def omitted_failure_count(self) -> int:
        return sum(failure.group.count for failure in self.failures[MAX_FAILURE_GROUPS:])

    @property
    def remedies(self) -> list[Remedy]:
        remedies = [failure.remedy for failure in self.top_failures]
        return [remedy for index, remedy in enumerate(remedies) if remedy not in remedies[:index]]


@dataclass(frozen=True, kw_only=True)
class LimitsReport:
    overview: Overview
    rows: list[LimitStatus]
    """The published limits, other limits that have 429s or meters, and each other cause."""
    request_count: int
    """Gateway requests in the past hour. If 0, the absence of 429s is not evidence."""
    other_error_count: int
    """The number of those requests that failed with a cause that is not in `rows`."""

    @property
    def limit_rows(self) -> list[LimitStatus]:
        return [row for row in self.rows if row.limit.is_limit]

    @property
    def non_limit_rows(self) -> list[LimitStatus]:
        return [row for row in self.rows if not row.limit.is_limit]

    @property
    def is_observing(self) -> bool:
        return self.overview.sources.gateway.is_fresh and self.request_count > 0

    @property
    def is_reading_runs(self) -> bool:
        return self.overview.sources.history.state == RunSyncState.OK


def read_limits_report(overview: Overview) -> LimitsReport:
    token_ids = [UNATTRIBUTED_TOKEN_ID, *overview.sources.health.tokens]
    request_count, outcomes = _count_past_hour_requests(token_ids)
    is_fresh = overview.sources.gateway.is_fresh
    buckets = list_open_buckets(token_ids, overview.gaps) if is_fresh and request_count else None
    tokens = {budget.token.pk: budget.token for budget in overview.budgets}
    owner_ids = {
        bucket.owner.token_id for group in (buckets or {}).values() for bucket in group or ()
    }
    tokens |= Token.objects.in_bulk(owner_ids - {None, *tokens})  # Deleted tokens.
    failures_by_key = defaultdict(list)
    for failure in overview.failures:
        group = failure.group
        limit = get_limit_definition(group.cause, group.route, group.subject)
        failures_by_key[limit.key if limit.is_limit else group.cause].append(failure)
    limits = [
        *(
            limit
            for limit in (*LIMITS, *OTHER_CAUSES)
            if limit.is_limit
            and (
                limit.is_published or limit.key in failures_by_key or (buckets or {}).get(limit.key)
            )
        ),
        *map(get_limit_definition, ERROR_RESPONSES),
    ]
    rows = [
        _build_limit_status(
            limit, failures_by_key[limit.key], *build_meters(limit, overview, buckets, tokens)
        )
        for limit in limits
    ]
    classified_count = sum(row.failure_count for row in rows if not row.is_from_run_history)
    return LimitsReport(
        overview=overview,
        rows=rows,
        request_count=request_count,
        other_error_count=max(outcomes.errors - classified_count, 0),
    )


def _count_past_hour_requests(token_ids: list[int]) -> tuple[int, OutcomeCounts]:
    """Return the number of requests, including open ones, and the finished ones' outcomes."""
    sums = UsageRollup.objects.filter(
        step=MINUTE, token_id__in=token_ids, start__gte=get_past_hour_start()
    ).aggregate(**{name: Sum(name, default=0) for name in REQUEST_COUNT_FIELDS})
    return sums["requests"], OutcomeCounts.from_columns(sums)


def _build_limit_status(
    limit: LimitDefinition,
    failures: list[FailureSummary],
    meters: list[UsageMeter],
    note: StatusNote | None,
) -> LimitStatus:
    top_meters = sorted(meters, key=lambda meter: -meter.used / meter.limit)[:MAX_METERS]
    return LimitStatus(
        limit=limit,
        meters=sorted(top_meters, key=meters.index),
        omitted_meter_count=len(meters) - len(top_meters),
        usage_note=note,
        failures=failures,
    )
