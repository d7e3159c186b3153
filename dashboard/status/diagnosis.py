"""The diagnosis at the top of the Limits page: whether a limit is causing failures."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboard.status.health import get_failure_tone
from dashboard.status.limits import LimitsReport, LimitStatus
from dashboard.status.notes import StatusTone
from dashboard.status.overview import GatewayCoverage
from dashboard.status.verdict import (
    STALE_DETAIL,
    STALE_HEADLINE,
    UNOBSERVED_HEADLINE,
    OverviewVerdict,
    compute_verdict,
    format_last_rate_limit,
)
from dashboard.traffic.queries.health import Health

MAX_LISTED_CAUSES = 5


class DiagnosisKind(StrEnum):
    RATE_LIMITED = "rate_limited"
    OTHER_ERRORS = "other_errors"
    UNHEALTHY = "unhealthy"  # For a reason that has no row, such as latency.
    CLEAR = "clear"
    STALE = "stale"
    UNOBSERVED = "unobserved"


_TONES = {
    DiagnosisKind.STALE: StatusTone.WARN,
    DiagnosisKind.UNOBSERVED: StatusTone.INFO,
}


@dataclass(frozen=True, kw_only=True)
class LimitsDiagnosis:
    kind: DiagnosisKind
    coverage: GatewayCoverage
    ongoing_rows: list[LimitStatus]
    last_rate_limited_at: datetime | None
    other_error_count: int
    """Requests of the past hour that failed with a status other than 429."""
    has_recent_errors: bool
    overview_verdict: OverviewVerdict

    @property
    def listed_rows(self) -> list[LimitStatus]:
        """The ongoing rows that the diagnosis names. Many limits do not displace other errors."""
        limit_rows = [row for row in self.ongoing_rows if row.limit.is_limit]
        limit_rows.sort(key=lambda row: -row.failure_count.bit_length())
        other_rows = [row for row in self.ongoing_rows if not row.limit.is_limit]
        return limit_rows[:MAX_LISTED_CAUSES] + other_rows

    @property
    def state(self) -> str:
        """A key that changes with the diagnosis's meaning, but not with its counts."""
        return " ".join(row.limit.key for row in self.ongoing_rows) or self.kind

    @property
    def tone(self) -> StatusTone:
        if self.kind == DiagnosisKind.CLEAR and self.has_recent_errors:
            return StatusTone.INFO
        if self.kind in (DiagnosisKind.CLEAR, DiagnosisKind.UNHEALTHY):
            return self.overview_verdict.tone
        if self.kind in (DiagnosisKind.RATE_LIMITED, DiagnosisKind.OTHER_ERRORS):
            return get_failure_tone(self.overview_verdict.overview.sources.health.health)
        return _TONES[self.kind]

    @property
    def headline(self) -> str:
        match self.kind:
            case DiagnosisKind.RATE_LIMITED:
                count = sum(row.limit.is_limit for row in self.ongoing_rows)
                return ngettext(
                    "%(count)d limit is returning 429s now.",
                    "%(count)d limits are returning 429s now.",
                    count,
                ) % {"count": count}
            case DiagnosisKind.OTHER_ERRORS:
                if [row.is_from_run_history for row in self.ongoing_rows] == [True]:
                    return _("Runs are failing, but not because of a limit.")
                return _("Requests are failing, but not because of a limit.")
            case DiagnosisKind.UNHEALTHY:
                return self.overview_verdict.headline
            case DiagnosisKind.CLEAR:
                return _("No requests are being rate limited at the gateway.")
            case DiagnosisKind.STALE:
                return str(STALE_HEADLINE)
            case DiagnosisKind.UNOBSERVED:
                return str(UNOBSERVED_HEADLINE)

    @property
    def detail(self) -> str:
        match self.kind:
            case DiagnosisKind.RATE_LIMITED | DiagnosisKind.OTHER_ERRORS:
                return str(self.coverage)
            case DiagnosisKind.CLEAR:
                return " ".join(self._format_past_hour())
            case DiagnosisKind.UNHEALTHY:
                return self.overview_verdict.detail
            case DiagnosisKind.STALE:
                return str(STALE_DETAIL)
            case DiagnosisKind.UNOBSERVED:
                return _(
                    "Nodaro does not report them, and the gateway received no requests in the "
                    "past hour."
                )

    def _format_past_hour(self) -> Iterator[str]:
        yield format_last_rate_limit(self.last_rate_limited_at)
        yield str(self.coverage)
        if self.other_error_count:
            yield ngettext(
                "%(count)s request failed with another error in the past hour.",
                "%(count)s requests failed with other errors in the past hour.",
                self.other_error_count,
            ) % {"count": number_format(self.other_error_count, force_grouping=True)}


def diagnose_limits(report: LimitsReport) -> LimitsDiagnosis:
    ongoing_rows = [row for row in report.rows if row.is_ongoing]
    health = report.overview.sources.health
    if any(row.limit.is_limit for row in ongoing_rows):
        kind = DiagnosisKind.RATE_LIMITED
    elif ongoing_rows:
        kind = DiagnosisKind.OTHER_ERRORS
    elif health.health in (Health.FAILING, Health.DEGRADED):
        kind = DiagnosisKind.UNHEALTHY
    elif report.is_observing:
        kind = DiagnosisKind.CLEAR
    else:
        kind = DiagnosisKind.STALE if report.request_count else DiagnosisKind.UNOBSERVED
    return LimitsDiagnosis(
        kind=kind,
        coverage=report.overview.coverage,
        ongoing_rows=ongoing_rows,
        last_rate_limited_at=report.overview.last_rate_limited_at,
        other_error_count=report.other_error_count
        + sum(row.failure_count for row in report.non_limit_rows if not row.is_from_run_history),
        has_recent_errors=health.account.recent.outcomes.errors > 0,
        overview_verdict=compute_verdict(report.overview),
    )
