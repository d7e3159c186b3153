"""View models for a token's usage."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from django.db.models import TextChoices
from django.utils import timezone
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from dashboard.core.periods import HOUR, round_down
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import Token, get_workflow_names
from dashboard.traffic.queries.run_sync_status import RunSyncStatus, get_run_sync_status
from dashboard.traffic.queries.series import SERIES_SPANS, UsagePoint, get_usage_series
from dashboard.traffic.queries.token_usage import WorkflowTotal, get_last_uses, list_workflow_totals
from dashboard.web.chart_markers import build_change_markers
from dashboard.web.chart_outcomes import FAILED, RATE_LIMITED, SUCCEEDED, UNCLASSIFIED, OutcomeGroup
from dashboard.web.charts import Chart, ChartSeries
from dashboard.web.requests.links import LinkedCount, build_linked_count

MAX_WORKFLOW_ROWS = 10
FAILED_RUNS = OutcomeGroup("", _("Failed runs"), "bad", "dots")


class WorkflowUsageRow(NamedTuple):
    name: str
    runs: int
    failures: int
    credits: int


def build_workflow_rows(token_ids: Collection[int], *, since: datetime) -> list[WorkflowUsageRow]:
    """Return a row for each of the costliest workflows, one for the rest, and a total row."""
    totals = list_workflow_totals(token_ids, since=since)
    top_totals, other_totals = totals[:MAX_WORKFLOW_ROWS], totals[MAX_WORKFLOW_ROWS:]
    names = get_workflow_names([total.workflow_id for total in top_totals])
    rows = [_build_workflow_row(names[total.workflow_id] or "–", [total]) for total in top_totals]
    if other_totals:
        label = ngettext("%(count)d other workflow", "%(count)d other workflows", len(other_totals))
        rows.append(_build_workflow_row(label % {"count": len(other_totals)}, other_totals))
    if len(totals) > 1:
        rows.append(_build_workflow_row(gettext("Total"), totals))
    return rows


def _build_workflow_row(name: str, totals: list[WorkflowTotal]) -> WorkflowUsageRow:
    return WorkflowUsageRow(
        name,
        runs=sum(total.runs for total in totals),
        failures=sum(total.failures for total in totals),
        credits=sum(total.credits for total in totals),
    )


class UsagePeriod(TextChoices):
    HOUR = "hour", _("Hour")
    DAY = "day", _("Day")
    WEEK = "week", _("Week")
    MONTH = "month", _("Month")


@dataclass
class TokenUsagePanel:
    """A lineage's usage over one period. A total is None if no source covered the period."""

    lineage: Sequence[Token]
    period: UsagePeriod
    history: RunSyncStatus = field(default_factory=get_run_sync_status)

    @cached_property
    def points(self) -> list[UsagePoint]:
        return get_usage_series(self.lineage, SERIES_SPANS[self.period], history=self.history)

    @property
    def since(self) -> datetime:
        return self.points[0].start

    @property
    def whole_hours_since(self) -> datetime:
        """Return `since` rounded down, because callers and workflows are aggregated hourly."""
        return round_down(self.since, HOUR)

    @property
    def runs_since(self) -> datetime:
        """Return the start of the period or of run history coverage, whichever is later."""
        return max(self.whole_hours_since, self.history.covers_since or self.since)

    @cached_property
    def workflows(self) -> list[WorkflowUsageRow]:
        return build_workflow_rows([token.pk for token in self.lineage], since=self.since)

    @property
    def accepted(self) -> int | None:
        return _sum_known_values(point.accepted for point in self.points)

    @property
    def rate_limited(self) -> int | None:
        return _sum_known_values(point.rate_limited for point in self.points)

    @property
    def linked_rate_limited(self) -> LinkedCount:
        return build_linked_count(
            RATE_LIMITED,
            self.rate_limited or 0,
            token=self.lineage[-1].pk,
            cause=FailureCause.TOKEN_BUDGET,
            since=self.since,
        )

    @property
    def errors(self) -> int:
        """Return the number of requests that spent budget and did not succeed."""
        return sum(point.counted_errors or 0 for point in self.points)

    @property
    def failed_runs(self) -> int:
        return sum(point.failed_runs or 0 for point in self.points)

    @property
    def unclassified(self) -> int:
        return sum(_count_unclassified(point) or 0 for point in self.points)

    @property
    def runs(self) -> int | None:
        return _sum_known_values(point.runs for point in self.points)

    @property
    def peak(self) -> int | None:
        return max((point.peak for point in self.points if point.peak is not None), default=None)

    @property
    def is_observed(self) -> bool:
        """Return whether usage is known. An empty run history does not prove zero usage."""
        return self.rate_limited is not None or any(
            point.counted or point.failed_runs for point in self.points
        )

    @property
    def is_partially_observed(self) -> bool:
        """Return whether the gateway missed part of the period in which the token existed."""
        return any(point.rate_limited is None and point.limit for point in self.points)

    @property
    def exceeds_limit(self) -> bool:
        """Return whether a bar of the hour chart exceeds the limit, which needs a footnote."""
        return self.period == UsagePeriod.HOUR and any(
            point.counted and point.limit and point.counted > point.limit for point in self.points
        )

    def build_chart(self) -> Chart:
        limits = ChartSeries(str(_("Limit")), [point.limit for point in self.points], kind="limit")
        return Chart(
            title=str(_("Usage and limit")),
            x=[point.start for point in self.points],
            series=[*self._build_bar_series(), limits],
            markers=build_change_markers(self.lineage, since=self.since, until=timezone.now()),
            gaps=find_gaps(self.points, [point.peak for point in self.points]),
        )

    def _build_bar_series(self) -> list[ChartSeries]:
        points = self.points
        values: dict[OutcomeGroup, list[int | None]]
        if self.period == UsagePeriod.HOUR:
            # Counts instead of peaks, so that the bars add up to the totals above them.
            labels = {
                SUCCEEDED: gettext("Accepted"),
                RATE_LIMITED: gettext("Rate limited"),
                FAILED: gettext("Errors"),
                FAILED_RUNS: gettext("Failed runs"),
                UNCLASSIFIED: gettext("Unclassified"),
            }
            values = {
                SUCCEEDED: [
                    point.accepted and max(point.accepted - (point.failed_runs or 0), 0)
                    for point in points
                ],
                FAILED_RUNS: [point.failed_runs for point in points],
                RATE_LIMITED: [point.rate_limited for point in points],
                FAILED: [point.counted_errors for point in points],
                UNCLASSIFIED: [_count_unclassified(point) for point in points],
            }
        else:
            # A longer bucket spans many minutes, so its outcomes only select the bar's series.
            labels = {
                SUCCEEDED: gettext("Peak per minute"),
                RATE_LIMITED: gettext("Peak per minute, with 429s"),
                FAILED: gettext("Peak per minute, with errors"),
                UNCLASSIFIED: gettext("Peak per minute, unclassified"),
            }
            peaks = [(point.peak, _select_peak_group(point)) for point in points]
            values = {
                group: [peak if peak_group is group else None for peak, peak_group in peaks]
                for group in labels
            }
        required_groups = [SUCCEEDED] if self.rate_limited is None else [SUCCEEDED, RATE_LIMITED]
        return [
            group.build_series(values[group], label)
            for group, label in labels.items()
            if group in required_groups or any(values[group])
        ]


def find_gaps(
    points: Sequence[UsagePoint], values: Sequence[object]
) -> list[tuple[datetime, datetime]]:
    """Return the periods of consecutive `points` whose item in `values` is None."""
    step = points[1].start - points[0].start
    groups = groupby(zip(points, values, strict=True), key=lambda pair: pair[1] is None)
    unobserved = [
        [point for point, _value in pairs] for is_unobserved, pairs in groups if is_unobserved
    ]
    return [(run[0].start, run[-1].start + step) for run in unobserved]


def _count_unclassified(point: UsagePoint) -> int | None:
    """Return the counted requests that were stored without an outcome. Open ones are excluded."""
    if point.outcomes is None:
        return None
    remainder = (point.counted or 0) - (point.accepted or 0) - (point.counted_errors or 0)
    return max(min(remainder, point.outcomes.unclassified), 0)


def _select_peak_group(point: UsagePoint) -> OutcomeGroup:
    """Return the group of the point's most frequent kind of error, if it has any."""
    error_count = (point.counted_errors or 0) + (point.failed_runs or 0)
    rate_limited_count = point.rate_limited or 0
    if error_count or rate_limited_count:
        return FAILED if error_count > rate_limited_count else RATE_LIMITED
    return UNCLASSIFIED if _count_unclassified(point) else SUCCEEDED


def get_last_used_times(tokens: Sequence[Token]) -> dict[int, datetime | None]:
    """Return the latest use in any source, by token id. Nodaro's own value lags by minutes."""
    observed_times = get_last_uses([token.pk for token in tokens])
    return {
        token.pk: max(filter(None, [token.last_used_at, *observed_times[token.pk]]), default=None)
        for token in tokens
    }


def _sum_known_values(values: Iterable[int | None]) -> int | None:
    known_values = [value for value in values if value is not None]
    return sum(known_values) if known_values else None
