"""The request log's timeline chart, with change markers and coverage gaps."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta

from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext as _

from dashboard.core import times
from dashboard.core.periods import from_epoch
from dashboard.tokens.models import Token
from dashboard.traffic.queries.gateway_status import list_coverage_gaps
from dashboard.traffic.queries.outcomes import OutcomeCounts
from dashboard.traffic.queries.search import RequestSearch
from dashboard.traffic.queries.timeline import FILTERS_BY_ROLLUP, build_request_timeline
from dashboard.web.chart_coverage import ChartCoverage
from dashboard.web.chart_markers import build_change_markers
from dashboard.web.chart_outcomes import (
    build_outcome_series,
    list_outcome_groups,
    sum_outcome_counts,
)
from dashboard.web.charts import Chart, ChartSeries, ChartZoom
from dashboard.web.requests.links import LinkedCount, build_linked_count

DEFAULT_PERIOD = timedelta(days=1)
MIN_NOTED_ADJUSTMENT = timedelta(minutes=1)
"""A period that ends now always starts within a minute rollup, which needs no note."""


class RequestLogChart:
    """A chart of the search's period, or of its last day if it has no start."""

    def __init__(self, search: RequestSearch, tokens: Iterable[Token], *, zoom_url: str) -> None:
        self.tokens = [
            token for token in tokens if not search.token_ids or token.pk in search.token_ids
        ]
        self.zoom_url = zoom_url
        now = timezone.now()
        max_until = now + timedelta(microseconds=1)
        until = min(search.until or max_until, max_until)
        min_since = until - timedelta(days=settings.KEEP_ROLLUPS_DAYS)
        since = max(search.since or until - DEFAULT_PERIOD, min_since)
        since = min(since, until - timedelta(seconds=1))  # Handles a start in the future.
        # A rollup has no key for the outcome, so that filter selects among its columns.
        key_filters = search.filters.keys() - {"outcome"}
        selects_columns = any(key_filters <= names for names in FILTERS_BY_ROLLUP.values())
        self.selected_outcomes = search.outcomes if selects_columns else ()
        self.timeline = build_request_timeline(
            replace(search, outcomes=()) if self.selected_outcomes else search,
            since=since,
            until=until,
        )
        self.is_period_adjusted = (
            search.since is not None and abs(self.timeline.since - since) >= MIN_NOTED_ADJUSTMENT
        ) or (until < now and (self.timeline.since, self.timeline.until) != (since, until))
        self.starts = self.timeline.starts
        self.since, self.until = self.timeline.since, min(self.timeline.until, now)
        self.coverage = ChartCoverage(
            self.starts, since=self.since, request_counts=self.timeline.requests
        )
        self.bars = {start: self._get_bar_counts(start) for start in self.starts}
        self.total = sum_outcome_counts(self.bars.values())
        self.open_counts = Counter[int]()
        if not self.selected_outcomes:
            finished_counts = Counter({start: bar.total for start, bar in self.bars.items()})
            self.open_counts = self.timeline.requests - finished_counts

    @property
    def period(self) -> str:
        return times.format_period(self.since, self.until)

    @property
    def request_count(self) -> int:
        return self.total.total + self.open_counts.total()

    @property
    def rate_limited_count(self) -> int:
        return self.total.rate_limited

    def list_linked_counts(self, terms: Mapping[str, object]) -> list[LinkedCount]:
        """Return each series' total, linked to its requests within the counted period."""
        terms = {**terms, "since": self.timeline.since, "until": self.timeline.until}
        is_exact = not (self.timeline.ignored_filters or self.timeline.has_overflow)
        counts = []
        for group in list_outcome_groups(self.total):
            count = group.get_count(self.total)
            counts.append(build_linked_count(group, count, is_linked=is_exact, **terms))
        return counts

    def build_chart(self) -> Chart:
        observed = self.coverage.observed
        series = build_outcome_series(
            [bar if start in observed else None for start, bar in self.bars.items()]
        )
        if self.open_counts:
            values = self.coverage.get_bar_values(self.open_counts)
            series.append(ChartSeries(_("No result yet"), values, tone="muted", pattern="lines"))
        return Chart(
            title=_("Requests over time"),
            x=[from_epoch(start) for start in self.starts],
            series=series,
            markers=build_change_markers(self.tokens, since=self.since, until=self.until),
            gaps=list(
                self.coverage.iter_unobserved_periods(
                    list_coverage_gaps(since=self.since), until=self.until
                )
            ),
            zoom=ChartZoom(self.zoom_url, "since", "until"),
        )

    def _get_bar_counts(self, start: int) -> OutcomeCounts:
        counts = self.timeline.outcomes[start]
        # Rollups without outcomes still record their 429s.
        unclassified_429_count = self.timeline.rate_limited[start] - counts.rate_limited
        moved_count = max(min(unclassified_429_count, counts.unclassified), 0)
        counts = counts.merge(OutcomeCounts(rate_limited=moved_count, unclassified=-moved_count))
        if not self.selected_outcomes:
            return counts
        return OutcomeCounts(**{str(key): counts.get_count(key) for key in self.selected_outcomes})
