"""View models for a token's outcomes and latency, in total and by route."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from django.utils.translation import gettext as _

from dashboard.core.formatting import format_latency, format_percent
from dashboard.nodaro.limits import FailureCause, get_limit_definition
from dashboard.nodaro.routes import normalize_route
from dashboard.traffic.models.rollups import OVERFLOW_KEY
from dashboard.traffic.queries.outcomes import (
    OutcomeTotals,
    get_combined_latency,
    get_route_outcomes,
)
from dashboard.traffic.queries.run_failures import count_run_failures
from dashboard.web.chart_outcomes import (
    FAILED,
    OUTCOME_LABELS,
    REJECTED,
    OutcomeGroup,
    build_outcome_series,
    list_outcome_groups,
    sum_outcome_counts,
)
from dashboard.web.charts import Chart
from dashboard.web.requests.links import LinkedCount, build_linked_count
from dashboard.web.tokens.usage import TokenUsagePanel, find_gaps

MAX_ROUTE_ROWS = 15


class OutcomeRow(NamedTuple):
    """The formatted totals of a token or of a route."""

    route: str
    """Empty for a token, and for the routes that are not listed separately."""
    counts: list[LinkedCount]
    error_rate: str
    p50: str
    p95: str


class RunFailureRow(NamedTuple):
    name: str
    remedy: str
    run_count: int


@dataclass
class TokenOutcomePanel:
    """The results of a lineage's requests on any route, and of its runs."""

    usage: TokenUsagePanel

    @property
    def token_ids(self) -> list[int]:
        return [token.pk for token in self.usage.lineage]

    @cached_property
    def totals(self) -> OutcomeTotals:
        outcomes = sum_outcome_counts([point.outcomes for point in self.usage.points])
        latency = get_combined_latency(self.token_ids, since=self.usage.since)
        return OutcomeTotals(outcomes=outcomes, latency=latency)

    @cached_property
    def summary(self) -> OutcomeRow:
        groups = list_outcome_groups(self.totals.outcomes)
        return self._build_row(self.totals, groups, since=self.usage.since)

    @property
    def error_counts(self) -> list[LinkedCount]:
        """Return the nonzero outcomes that `summary` merges into groups."""
        groups = [
            replace(group, term=outcome, label=label)
            for outcome, label in OUTCOME_LABELS.items()
            for group in (FAILED, REJECTED)
            if outcome in group.outcomes and self.totals.outcomes.get_count(outcome)
        ]
        return self._build_row(self.totals, groups, since=self.usage.since).counts

    @cached_property
    def routes(self) -> list[OutcomeRow]:
        """Return the routes with the most errors, then the busiest, and a row for the rest."""
        since = self.usage.whole_hours_since
        by_route: dict[str, OutcomeTotals] = defaultdict(OutcomeTotals)
        for (_method, route), totals in get_route_outcomes(self.token_ids, since=since).items():
            if totals.outcomes.total:
                # Like the log's filter, merge a route's methods and its earlier template.
                by_route[route if route == OVERFLOW_KEY else normalize_route(route)] += totals
        groups = list_outcome_groups(
            sum_outcome_counts([item.outcomes for item in by_route.values()])
        )
        listed_routes = sorted(
            by_route.keys() - {OVERFLOW_KEY},
            key=lambda route: (
                -by_route[route].outcomes.errors,
                -by_route[route].outcomes.total,
                route,
            ),
        )[:MAX_ROUTE_ROWS]
        rows = [
            self._build_row(by_route.pop(route), groups, route=route, since=since)
            for route in listed_routes
        ]
        if by_route:
            rows.append(
                self._build_row(sum(by_route.values(), OutcomeTotals()), groups, is_linked=False)
            )
        return rows

    @cached_property
    def run_failures(self) -> list[RunFailureRow]:
        if not self.usage.failed_runs:
            return []
        counts = count_run_failures(self.token_ids, since=self.usage.since)
        rows = []
        for subject, count in counts.most_common():
            definition = get_limit_definition(FailureCause.RUN_FAILED, code=subject)
            name = _(definition.name) if subject in definition.codes else _("Other errors")
            rows.append(RunFailureRow(name, _(definition.remedy), count))
        return rows

    def build_chart(self) -> Chart:
        points = self.usage.points
        bars = [point.outcomes for point in points]
        return Chart(
            title=_("Requests by outcome"),
            x=[point.start for point in points],
            series=build_outcome_series(bars),
            gaps=find_gaps(points, bars),
        )

    def _build_row(
        self,
        totals: OutcomeTotals,
        groups: list[OutcomeGroup],
        *,
        route: str = "",
        is_linked: bool = True,
        since: datetime | None = None,
    ) -> OutcomeRow:
        counts = [
            build_linked_count(
                group,
                group.get_count(totals.outcomes),
                is_linked=is_linked,
                token=self.token_ids[-1],
                route=route,
                since=since,
            )
            for group in groups
        ]
        return OutcomeRow(
            route,
            counts,
            format_percent(totals.outcomes.error_rate),
            format_latency(totals.latency.p50_ms),
            format_latency(totals.latency.p95_ms),
        )
