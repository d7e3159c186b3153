"""The verdict at the top of the overview: whether it works, who is affected, and the remedy."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from dashboard.core import times
from dashboard.nodaro.limits import FailureCause, get_limit_definition
from dashboard.status.failures import FailureSummary
from dashboard.status.health import HEALTH_TONES, get_failure_tone
from dashboard.status.notes import StatusTone
from dashboard.status.overview import Overview
from dashboard.status.verdict_formatting import (
    format_error_headline,
    format_failure_headline,
    format_latency_headline,
    format_success_headline,
    iter_failure_sentences,
    iter_sample_sentences,
)
from dashboard.tokens.models import Token
from dashboard.traffic.queries.health import Health, HealthAssessment, HealthReason

STALE_HEADLINE = gettext_lazy("Errors and 429s are not being observed right now.")
STALE_DETAIL = gettext_lazy("Gateway data is stale. The last reported values are shown below.")
UNOBSERVED_HEADLINE = gettext_lazy("Errors and 429s are not observed.")


class VerdictKind(StrEnum):
    ONGOING = "ongoing"
    ERRORS = "errors"  # Errors without a `FailureCause`, such as 400s.
    HIGH_LATENCY = "high_latency"
    STALE = "stale"
    RECOVERED = "recovered"
    CLEAR = "clear"
    IDLE = "idle"
    UNOBSERVED = "unobserved"


FAILURE_FREE_KINDS = frozenset(
    {VerdictKind.RECOVERED, VerdictKind.CLEAR, VerdictKind.IDLE, VerdictKind.UNOBSERVED}
)


@dataclass(frozen=True)
class OverviewVerdict:
    kind: VerdictKind
    overview: Overview
    failure: FailureSummary | None = None
    """The highest-priority ongoing failure. Set only for ONGOING."""
    token: Token | None = None
    """For ERRORS and HIGH_LATENCY, the affected token, or None if there are several."""

    @property
    def state(self) -> str:
        """A key that changes with the verdict's meaning, but not with its counts."""
        if failure := self.failure:
            return f"{failure.key}-raised" if failure.remedy.is_applied else failure.key
        state = f"{self.kind}-{self.token.pk}" if self.token else self.kind
        return f"{state}-open-leak" if self._warns_of_leak else state

    @property
    def incident_id(self) -> int | None:
        if self.kind == VerdictKind.HIGH_LATENCY:
            return self.overview.latency_incident_id
        return self.failure.incident_id if self.failure else None

    @property
    def tone(self) -> StatusTone:
        if failure := self.failure:
            is_minor = (
                failure.remedy.is_applied or failure.group.cause == FailureCause.INVALID_TOKEN
            )
            health = self.overview.sources.health.health
            return StatusTone.WARN if is_minor else get_failure_tone(health)
        if self.kind == VerdictKind.STALE or self._warns_of_leak:
            return StatusTone.WARN
        return HEALTH_TONES[self.overview.sources.health.health] or StatusTone.INFO

    @property
    def headline(self) -> str:
        if not self._warns_of_leak:
            return self._traffic_headline
        count = len(self.overview.open_leaks)
        warning = ngettext(
            "%(count)d leak is still open.", "%(count)d leaks are still open.", count
        )
        return f"{warning % {'count': count}} {self._traffic_headline}"

    @property
    def _warns_of_leak(self) -> bool:
        """Whether an open leak overrides a verdict that would otherwise be an all-clear."""
        return bool(self.overview.open_leaks) and self.kind in FAILURE_FREE_KINDS

    @property
    def _traffic_headline(self) -> str:
        if self.failure:
            return format_failure_headline(self.failure)
        match self.kind:
            case VerdictKind.ERRORS:
                return format_error_headline(self._assessment.recent, self.token)
            case VerdictKind.HIGH_LATENCY:
                return format_latency_headline(self._assessment, self.token)
            case VerdictKind.STALE:
                return str(STALE_HEADLINE)
            case VerdictKind.UNOBSERVED:
                return str(UNOBSERVED_HEADLINE)
            case VerdictKind.IDLE:
                return _("No traffic seen in the past minute.")
        return format_success_headline(self._assessment.recent)

    @property
    def detail(self) -> str:
        return " ".join(self._iter_detail_sentences())

    @property
    def _assessment(self) -> HealthAssessment:
        report = self.overview.sources.health
        return report.tokens[self.token.pk] if self.token else report.account

    def _iter_detail_sentences(self) -> Iterator[str]:
        overview = self.overview
        if self.failure:
            yield from iter_failure_sentences(self.failure, overview.failures)
        elif self.kind == VerdictKind.ERRORS:
            yield _("Read the error codes in the request log, and correct the requests.")
        elif self.kind == VerdictKind.HIGH_LATENCY:
            yield _(get_limit_definition(FailureCause.HIGH_LATENCY).remedy)
        elif self.kind == VerdictKind.STALE:
            yield str(STALE_DETAIL)
        elif self.kind == VerdictKind.UNOBSERVED:
            yield _("Nodaro does not report them. Point a client at the gateway to see them.")
        else:
            yield from iter_sample_sentences(self._assessment.recent)
            if overview.coverage.observed_count or overview.last_rate_limited_at:
                yield format_last_rate_limit(overview.last_rate_limited_at)
            yield str(overview.coverage)


def compute_verdict(overview: Overview) -> OverviewVerdict:
    report = overview.sources.health
    failure = next((failure for failure in overview.failures if failure.is_ongoing), None)
    if report.health in (Health.FAILING, Health.DEGRADED):
        reason = report.reasons[0]
        if not failure or failure.health_reason != reason:
            is_slow = reason == HealthReason.HIGH_LATENCY
            kind = VerdictKind.HIGH_LATENCY if is_slow else VerdictKind.ERRORS
            return OverviewVerdict(kind, overview, token=_find_affected_token(overview, reason))
    if failure:
        return OverviewVerdict(VerdictKind.ONGOING, overview, failure)
    return OverviewVerdict(_get_kind_without_failure(overview), overview)


def format_last_rate_limit(last_rate_limited_at: datetime | None) -> str:
    if last_rate_limited_at is None:
        return _("No 429s seen in the past hour.")
    return _("No 429s seen since %(time)s.") % {"time": times.format_time(last_rate_limited_at)}


def _get_kind_without_failure(overview: Overview) -> VerdictKind:
    is_gateway_in_use = overview.coverage.observed_count or any(
        not failure.is_run_failure for failure in overview.failures
    )
    if is_gateway_in_use and not overview.sources.gateway.is_fresh:
        return VerdictKind.STALE
    if overview.sources.health.health == Health.OK:
        return VerdictKind.RECOVERED if overview.last_rate_limited_at else VerdictKind.CLEAR
    return VerdictKind.IDLE if is_gateway_in_use else VerdictKind.UNOBSERVED


def _find_affected_token(overview: Overview, reason: HealthReason) -> Token | None:
    """Return the busiest token with `reason`, or None if it is the account's and not one's own."""
    affected = [budget for budget in overview.budgets if reason in budget.assessment.reasons]
    if not affected or (len(affected) > 1 and reason in overview.sources.health.account.reasons):
        return None
    return max(affected, key=lambda budget: budget.assessment.recent.outcomes.total).token
