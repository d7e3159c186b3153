"""The names and styles of request outcomes, shared by charts, tables and filters."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy as _

from dashboard.nodaro.outcomes import Outcome
from dashboard.traffic.queries.filters import OUTCOMES_BY_TERM
from dashboard.traffic.queries.outcomes import OutcomeCounts
from dashboard.web.charts import ChartPattern, ChartSeries, ChartTone

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

OUTCOME_LABELS = {
    Outcome.SUCCESS: _("Succeeded"),
    Outcome.RATE_LIMITED: _("Rate limited"),
    Outcome.OUT_OF_CREDITS: _("Out of credits"),
    Outcome.UPSTREAM_ERROR: _("Upstream errors"),
    Outcome.GATEWAY_ERROR: _("Gateway errors"),
    Outcome.AUTH_ERROR: _("Authentication errors"),
    Outcome.CLIENT_ERROR: _("Client errors"),
}


@dataclass(frozen=True)
class OutcomeGroup:
    """Outcomes that are drawn as one series."""

    term: str
    """The value of the log's `outcome` filter. Empty for requests without an outcome."""
    label: StrOrPromise
    tone: ChartTone
    pattern: ChartPattern = "solid"

    @property
    def outcomes(self) -> Collection[Outcome]:
        return OUTCOMES_BY_TERM.get(self.term, ())

    def get_count(self, counts: OutcomeCounts) -> int:
        return sum(map(counts.get_count, self.outcomes)) if self.term else counts.unclassified

    def build_series(self, values: Sequence[int | None], label: str = "") -> ChartSeries:
        return ChartSeries(label or str(self.label), values, tone=self.tone, pattern=self.pattern)


SUCCEEDED = OutcomeGroup(Outcome.SUCCESS, OUTCOME_LABELS[Outcome.SUCCESS], "accent")
RATE_LIMITED = OutcomeGroup(Outcome.RATE_LIMITED, OUTCOME_LABELS[Outcome.RATE_LIMITED], "warn")
FAILED = OutcomeGroup("failed", _("Failed"), "bad", "stripes")
REJECTED = OutcomeGroup("rejected", _("Rejected"), "muted")
UNCLASSIFIED = OutcomeGroup("", _("Unclassified"), "muted", "dots")


def list_outcome_groups(total: OutcomeCounts) -> list[OutcomeGroup]:
    """Return the three main groups, and each other group that `total` has requests in."""
    optional_groups = [group for group in (REJECTED, UNCLASSIFIED) if group.get_count(total)]
    return [SUCCEEDED, RATE_LIMITED, FAILED, *optional_groups]


def build_outcome_series(bars: Sequence[OutcomeCounts | None]) -> list[ChartSeries]:
    """Return stacked series that add up to each bar's total. An unobserved bar is None."""
    return [
        group.build_series([None if bar is None else group.get_count(bar) for bar in bars])
        for group in list_outcome_groups(sum_outcome_counts(bars))
    ]


def sum_outcome_counts(bars: Collection[OutcomeCounts | None]) -> OutcomeCounts:
    return OutcomeCounts(*map(sum, zip(*filter(None, bars), strict=True)))
