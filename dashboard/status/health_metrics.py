"""Prometheus metrics for health, latency and run results."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric

from dashboard.nodaro.error_texts import ERROR_TEXTS
from dashboard.nodaro.limits import FailureCause
from dashboard.status.metric_builders import build_gauge, get_token_labels
from dashboard.status.overview import Overview
from dashboard.traffic.queries.health import Health

LATENCY_PERCENTS = (50, 95)
RUN_FAILURE_REASONS = tuple(code or "other" for code in ERROR_TEXTS[FailureCause.RUN_FAILED])


def collect_health_metrics(overview: Overview) -> Iterator[Metric]:
    report = overview.sources.health
    yield build_gauge(
        "health",
        "1 for the overall health.",
        [({"state": state.value}, state == report.health) for state in Health],
    )
    yield build_gauge(
        "token_health",
        "1 for the token's health.",
        [
            ({**get_token_labels(budget), "state": state.value}, state == budget.assessment.health)
            for budget in overview.budgets
            for state in Health
        ],
    )
    if report.is_gateway_current:
        yield from _collect_latency_metrics(overview)
    if report.is_run_history_current:
        yield from _collect_run_metrics(overview)


def _collect_latency_metrics(overview: Overview) -> Iterator[Metric]:
    for percent in LATENCY_PERCENTS:
        yield build_gauge(
            f"token_latency_p{percent}_seconds",
            f"The {percent}th percentile of latency in the past minute.",
            [
                (get_token_labels(budget), latency_ms / 1000)
                for budget in overview.budgets
                if (latency_ms := budget.assessment.recent.latency.estimate_percentile(percent))
            ],
        )


def _collect_run_metrics(overview: Overview) -> Iterator[Metric]:
    recent = [(get_token_labels(budget), budget.assessment.recent) for budget in overview.budgets]
    yield build_gauge(
        "token_finished_runs_past_minute",
        "Runs that finished in the past minute, from run history.",
        [(labels, totals.finished_runs) for labels, totals in recent],
    )
    yield build_gauge(
        "token_failed_runs_past_minute",
        "Runs that failed in the past minute, from run history.",
        [(labels, totals.failed_runs) for labels, totals in recent],
    )
    counts = Counter[str]()
    for group in (failure.group for failure in overview.failures if failure.is_run_failure):
        counts[group.subject if group.subject in RUN_FAILURE_REASONS else "other"] += group.count
    yield build_gauge(
        "failed_runs_past_hour",
        "Runs that failed in the past hour, from run history.",
        [({"reason": reason}, counts[reason]) for reason in RUN_FAILURE_REASONS],
    )
