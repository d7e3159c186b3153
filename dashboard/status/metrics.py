"""The overview as Prometheus metrics. An unknown value has no sample.

All are gauges read from the database, so every replica reports the same values. None is a counter,
because stored totals can decrease: old rows are pruned, and late attribution moves requests
to their token.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta

from django.db.models import Sum
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from dashboard.account.models import ConnectionState
from dashboard.core.periods import MINUTE, round_down
from dashboard.diagnostics.models import FINDING_ONGOING_PERIOD, Finding, FindingKind
from dashboard.incidents.models import Incident
from dashboard.nodaro.limits import (
    METRIC_LIMIT_KEYS,
    NON_LIMIT_CAUSES,
    REQUEST_CAUSES,
    FailureCause,
    get_limit_definition,
)
from dashboard.status.budgets import TokenBudgetStatus
from dashboard.status.health_metrics import collect_health_metrics
from dashboard.status.job_metrics import collect_job_metrics
from dashboard.status.metric_builders import (
    MetricValue,
    build_gauge,
    build_unlabelled_gauge,
    get_token_labels,
)
from dashboard.status.overview import Overview, read_overview
from dashboard.status.sources import DataSources
from dashboard.tokens.validation import MAX_TOKENS
from dashboard.traffic.models import CauseRollup
from dashboard.traffic.queries.gateway_status import find_latest_request, list_observed_periods
from dashboard.traffic.queries.series import UsagePoint

ONE_MINUTE = timedelta(minutes=1)
REQUEST_ERROR_CAUSES = tuple(cause for cause in NON_LIMIT_CAUSES if cause in REQUEST_CAUSES)


TOKEN_METRICS: dict[str, tuple[str, Callable[[TokenBudgetStatus], MetricValue]]] = {
    "active": ("1 unless the token is disabled.", lambda budget: budget.token.is_active),
    "limit": ("Saved limit, in requests/min.", lambda budget: budget.token.rate_limit),
    "created_timestamp_seconds": ("Creation time.", lambda budget: budget.token.created_at),
    "last_used_timestamp_seconds": (
        "Time of last use, as reported by Nodaro.",
        lambda budget: budget.token.last_used_at,
    ),
    "observed": ("1 if the token uses the gateway.", lambda budget: budget.gauge.observed),
    "bypassing": (
        "1 if some of the token's requests bypass the gateway.",
        lambda budget: budget.gauge.bypassed if budget.gauge.seen_at else None,
    ),
    "budget_used": ("Requests counted in the open window.", lambda budget: budget.gauge.used),
    "budget_resets_seconds": (
        "Seconds until the open window resets.",
        lambda budget: budget.gauge.resets_in_seconds,
    ),
    "waiting": (
        "Requests queued by smoothing.",
        lambda budget: None if budget.gauge.used is None else budget.gauge.queued_count,
    ),
    "runs_past_minute": (
        "Runs in the past 60 s, from run history.",
        lambda budget: budget.gauge.runs_past_minute,
    ),
}
TOKEN_MINUTE_METRICS: dict[str, tuple[str, Callable[[UsagePoint], MetricValue]]] = {
    "requests": ("Requests on any route", lambda minute: minute.requests),
    "accepted": ("Requests that spent budget", lambda minute: minute.counted),
    "refused": ("Requests rate limited by the token budget", lambda minute: minute.rate_limited),
}


class MetricsCollector(Collector):
    def collect(self) -> Iterable[Metric]:
        overview = read_overview()
        gateway = overview.sources.gateway
        families = [*_collect_source_metrics(overview.sources), *_collect_invite_metrics(overview)]
        families += collect_job_metrics()
        if not overview.sources.is_never_connected:
            families += [*_collect_token_metrics(overview), _collect_incident_metric()]
            families += collect_health_metrics(overview)
        if gateway.is_fresh and (until := gateway.complete_until) and _is_gateway_in_use(until):
            minute = round_down(until, MINUTE) - ONE_MINUTE
            families += [
                *_collect_token_minute_metrics(overview, minute),
                *_collect_last_minute_metrics(minute),
            ]
            families += [*_collect_past_hour_metrics(overview), _collect_diagnostics_metric(until)]
        return [family for family in families if family.samples]


def _is_gateway_in_use(at: datetime) -> bool:
    """Return whether the gateway had a request in the hour before `at`.

    An idle gateway observes no 429s, so their count is unknown rather than 0.
    """
    latest = find_latest_request()
    return latest is not None and at - latest.sent_at < timedelta(hours=1)


def _collect_source_metrics(sources: DataSources) -> Iterator[Metric]:
    connection, gateway = sources.connection, sources.gateway
    states = [({"state": state}, state == connection.state) for state in ConnectionState.values]
    yield build_gauge("connection", "1 for the state of the connection to Nodaro.", states)
    yield build_unlabelled_gauge(
        "gateways", "Gateway processes that are running.", gateway.running_count
    )
    timestamps = {
        "nodaro": connection.last_success_at,
        "run_history": sources.history.read_at,
        "gateway": gateway.complete_until,
    }
    samples = [({"source": source}, at) for source, at in timestamps.items()]
    yield build_gauge("source_timestamp_seconds", "Time of a source's latest data.", samples)


def _collect_token_metrics(overview: Overview) -> Iterator[Metric]:
    free_slot_count = MAX_TOKENS - len(overview.budgets)
    yield build_unlabelled_gauge(
        "token_slots_free", "Tokens that can still be created.", free_slot_count
    )
    yield build_unlabelled_gauge(
        "retired_tokens_accepted",
        "Disabled or deleted tokens that Nodaro still accepts.",
        len(overview.still_accepted),
    )
    for name, (help_text, get_value) in TOKEN_METRICS.items():
        samples = [(get_token_labels(budget), get_value(budget)) for budget in overview.budgets]
        yield build_gauge(f"token_{name}", help_text, samples)


def _collect_token_minute_metrics(overview: Overview, minute: datetime) -> Iterator[Metric]:
    points = [
        (get_token_labels(budget), point)
        for budget in overview.budgets
        for point in budget.minutes
        if budget.gauge.observed and point.start == minute
    ]
    for name, (help_text, get_value) in TOKEN_MINUTE_METRICS.items():
        samples = [(labels, get_value(point)) for labels, point in points]
        yield build_gauge(
            f"token_{name}_last_minute", f"{help_text}, in the last complete minute.", samples
        )
    yield build_gauge(
        "token_outcomes_last_minute",
        "Finished requests by outcome, in the last complete minute.",
        [
            ({**labels, "outcome": outcome}, count)
            for labels, point in points
            if point.outcomes
            for outcome, count in point.outcomes._asdict().items()
        ],
    )


def _collect_past_hour_metrics(overview: Overview) -> Iterator[Metric]:
    groups = [failure.group for failure in overview.failures]
    totals = [(group.cause, group.route, group.count) for group in groups]
    return _collect_failure_metrics("past_hour", "the past hour", totals)


def _collect_last_minute_metrics(minute: datetime) -> Iterator[Metric]:
    if any(start < minute + ONE_MINUTE for start, _ in list_observed_periods(since=minute)):
        rows = CauseRollup.objects.filter(step=MINUTE, start=minute)
        totals = rows.values_list("cause", "route").annotate(Sum("count"))
        yield from _collect_failure_metrics("last_minute", "the last complete minute", totals)


def _collect_failure_metrics(
    suffix: str, period: str, totals: Iterable[tuple[str, str, int]]
) -> Iterator[Metric]:
    counts = Counter[str]()
    for cause, route, count in totals:
        counts[get_limit_definition(cause, route).metric_key] += count
    yield build_gauge(
        f"refusals_{suffix}",
        f"429s observed at the gateway in {period}.",
        [({"limit": key}, counts[key]) for key in METRIC_LIMIT_KEYS],
    )
    yield build_gauge(
        f"failures_{suffix}",
        f"Errors other than rate limits observed at the gateway in {period}.",
        [({"cause": cause.value}, counts[cause]) for cause in REQUEST_ERROR_CAUSES],
    )


def _collect_incident_metric() -> Metric:
    counts = Counter(Incident.objects.filter(closed_at=None).values_list("cause", flat=True))
    samples = [({"cause": cause.value}, counts[cause]) for cause in FailureCause]
    return build_gauge("incidents_open", "Open incidents.", samples)


def _collect_diagnostics_metric(at: datetime) -> Metric:
    counts = Counter(
        Finding.objects.filter_by_period(at - FINDING_ONGOING_PERIOD).values_list("kind", flat=True)
    )
    samples = [({"habit": kind}, counts[kind]) for kind in FindingKind.values]
    return build_gauge("caller_habits", "Ongoing client issues.", samples)


def _collect_invite_metrics(overview: Overview) -> Iterator[Metric]:
    samples = [
        (
            {"organization_id": estimate.organization_id, "organization": estimate.name},
            estimate.remaining,
        )
        for estimate in overview.invites.estimates
        if not estimate.is_stale
    ]
    yield build_gauge(
        "invites_left", "Estimated invitations remaining under the daily cap.", samples
    )
