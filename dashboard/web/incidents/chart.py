"""The chart of an incident's failures, starting `LEAD_IN_PERIOD` before it opened."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from django.db.models import F, Q, Sum
from django.db.models.expressions import Combinable
from django.utils.translation import gettext as _

from dashboard.core.periods import HOUR, MINUTE, from_epoch, round_down
from dashboard.incidents.causes import FAILING_CAUSES
from dashboard.incidents.latency import read_histograms
from dashboard.incidents.report import IncidentReport
from dashboard.incidents.topics import MAX_MINUTE_ROLLUP_SPAN, build_period_filter
from dashboard.nodaro.limits import FailureCause
from dashboard.nodaro.outcomes import Outcome
from dashboard.tokens.queries import get_limit_at
from dashboard.traffic.latency import LatencyHistogram
from dashboard.traffic.models import UsageRollup
from dashboard.traffic.models.rollups import OUTCOME_FIELDS
from dashboard.traffic.queries.gateway_status import list_coverage_gaps
from dashboard.traffic.retention.policy import get_detail_retention_cutoff
from dashboard.web.chart_coverage import ChartCoverage
from dashboard.web.chart_markers import build_change_markers
from dashboard.web.chart_outcomes import FAILED, RATE_LIMITED, SUCCEEDED, UNCLASSIFIED
from dashboard.web.charts import Chart, ChartSeries

LEAD_IN_PERIOD = timedelta(minutes=15)
MAX_BARS = 120


def build_incident_chart(report: IncidentReport) -> Chart:
    first = report.incident.started_at - LEAD_IN_PERIOD
    last = min(report.until, report.last_counted_at)
    step = _compute_step_seconds(first, last)
    first = round_down(first, step)
    starts = range(int(first.timestamp()), int(last.timestamp()) + 1, step)
    timestamps = [from_epoch(start) for start in starts]

    period = build_period_filter(first, last)
    gaps: list[tuple[datetime, datetime]] = []
    if report.is_latency:
        title, series = (
            _("Latency during the incident"),
            _build_latency_series(report, period, starts),
        )
    elif report.is_run_failure:
        title, series = _("Runs during the incident"), _build_run_series(report, period, starts)
    else:
        title = _("Requests during the incident")
        failure_counts = _count_failures(report, period, step)
        coverage = ChartCoverage(starts, since=first, request_counts=failure_counts)
        series = _build_request_series(report, period, coverage, failure_counts)
        gaps = list(coverage.iter_unobserved_periods(list_coverage_gaps(since=first), until=last))
    if report.token and report.incident.cause == FailureCause.TOKEN_BUDGET and step == MINUTE:
        limits = [
            get_limit_at(report.token, min(at + timedelta(minutes=1), last)) for at in timestamps
        ]
        series.append(ChartSeries(_("Limit"), limits, kind="limit"))

    return Chart(
        title=title,
        x=timestamps,
        series=series,
        markers=build_change_markers(report.tokens, since=first, until=report.until),
        gaps=gaps,
    )


def _build_request_series(
    report: IncidentReport, period: Q, coverage: ChartCoverage, failure_counts: Counter[int]
) -> list[ChartSeries]:
    cause, step = report.incident.cause, coverage.starts.step
    style = RATE_LIMITED if report.incident.limit.is_limit else FAILED
    series = [style.build_series(coverage.get_bar_values(failure_counts))]
    if report.token and cause == FailureCause.TOKEN_BUDGET:
        # Older rollups have no outcomes, so their counted requests are unclassified.
        accepted = _sum_usage(report, period, step, F("counted_successes") + F("extra_runs"))
        series.insert(
            0, SUCCEEDED.build_series(coverage.get_bar_values(accepted), label=_("Accepted"))
        )
        unclassified = F("accepted") - F("counted_successes") - F("counted_errors")
        for style, value in ((FAILED, F("counted_errors")), (UNCLASSIFIED, unclassified)):
            if counts := +_sum_usage(report, period, step, value):
                series.append(style.build_series(coverage.get_bar_values(counts)))
    elif report.tokens and cause in FAILING_CAUSES:
        successes = _sum_usage(report, period, step, F(OUTCOME_FIELDS[Outcome.SUCCESS]))
        series.append(SUCCEEDED.build_series(coverage.get_bar_values(successes)))
    return series


def _build_run_series(report: IncidentReport, period: Q, starts: range) -> list[ChartSeries]:
    failures = _count_failures(report, period, starts.step)
    completed = _sum_usage(report, period, starts.step, F("finished_runs") - F("failed_runs"))
    read_at = report.unobserved_since or report.until

    def list_values(counts: Counter[int]) -> list[int | None]:
        return [counts[start] if start <= read_at.timestamp() else None for start in starts]

    return [
        FAILED.build_series(list_values(failures)),
        ChartSeries(_("Did not fail"), list_values(completed)),
    ]


def _build_latency_series(report: IncidentReport, period: Q, starts: range) -> list[ChartSeries]:
    histograms: dict[int, LatencyHistogram] = defaultdict(LatencyHistogram)
    for _token_id, at, histogram in read_histograms(report.incident.token_ids, period):
        histograms[int(at.timestamp()) // starts.step * starts.step] += histogram
    values = [histograms[start].p95_ms for start in starts]
    series = [ChartSeries(_("p95 latency (ms)"), [value and round(value) for value in values])]
    if baseline := report.baseline_latency.p95_ms:
        series.append(ChartSeries(_("Usual p95"), [round(baseline)] * len(starts), kind="limit"))
    return series


def _count_failures(report: IncidentReport, period: Q, step: int) -> Counter[int]:
    rows = report.rollups.filter(period).values_list("start").annotate(Sum("count"))
    return _sum_by_step(rows, step)


def _sum_usage(report: IncidentReport, period: Q, step: int, value: Combinable) -> Counter[int]:
    usage = UsageRollup.objects.filter(period, token_id__in=[token.pk for token in report.tokens])
    return _sum_by_step(usage.values_list("start", value), step)


def _compute_step_seconds(first: datetime, last: datetime) -> int:
    """Return the seconds per bar, in whole hours if the period is read from hourly rollups."""
    span = last - first
    has_minutes = (
        span < MAX_MINUTE_ROLLUP_SPAN - LEAD_IN_PERIOD
        and first - LEAD_IN_PERIOD > get_detail_retention_cutoff()
    )
    unit = MINUTE if has_minutes else HOUR
    return unit * math.ceil(span.total_seconds() / MAX_BARS / unit)


def _sum_by_step(rows: Iterable[tuple[datetime, int]], step: int) -> Counter[int]:
    counts = Counter[int]()
    for at, count in rows:
        counts[int(at.timestamp()) // step * step] += count
    return counts
