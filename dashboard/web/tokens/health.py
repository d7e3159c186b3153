"""The view model of a token's health, with its ongoing causes and their remedies."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.nodaro.limits import FailureCause, get_limit_definition
from dashboard.status.failures import FailureSummary, read_failures
from dashboard.status.health import HEALTH_TONES
from dashboard.status.verdict_formatting import format_success_headline
from dashboard.tokens.models import Token
from dashboard.traffic.queries.health import (
    Health,
    HealthAssessment,
    HealthReason,
    HealthReport,
)

MAX_CAUSES = 3

_HEADLINES = {
    HealthReason.REQUESTS_FAILING: _("Requests are failing."),
    HealthReason.RUNS_FAILING: _("Runs are failing."),
    HealthReason.RATE_LIMITED: _("Requests are being rate limited."),
    HealthReason.AUTH_ERRORS: _("Requests are failing authentication."),
    HealthReason.ELEVATED_FAILURES: _("More requests are failing than usual."),
    HealthReason.ELEVATED_RUN_FAILURES: _("More runs are failing than usual."),
    HealthReason.MOSTLY_ERRORS: _("Most requests or runs are not succeeding."),
    HealthReason.STALLED_REQUESTS: _("Requests are waiting for a response."),
    HealthReason.HIGH_LATENCY: _("Responses are slower than usual."),
    HealthReason.ISOLATED_ERRORS: _("A recent request or run did not succeed."),
    HealthReason.NO_TRAFFIC: _("Health unknown: no traffic was observed in the past minute."),
    HealthReason.NO_SOURCE: _("Health unknown: neither the gateway nor run history is reporting."),
}


class OngoingCause(NamedTuple):
    name: str
    remedy: str
    needs_raise: bool = False


@dataclass
class TokenHealthNotice:
    token: Token
    report: HealthReport

    @property
    def assessment(self) -> HealthAssessment:
        return self.report.tokens[self.token.pk]

    @property
    def is_visible(self) -> bool:
        """Return False for a revoked token without traffic."""
        return self.assessment.health is not Health.UNKNOWN or not self.token.retired_at

    @property
    def tone(self) -> str:
        return HEALTH_TONES[self.assessment.health]

    @property
    def headline(self) -> str:
        if reasons := self.assessment.reasons:
            return str(_HEADLINES[reasons[0]])
        return format_success_headline(self.assessment.recent)

    @property
    def is_limit_irrelevant(self) -> bool:
        """Return whether a higher limit cannot stop the ongoing failures, and none is a 429."""
        is_over_budget = any(
            failure.group.cause == FailureCause.TOKEN_BUDGET for failure in self._ongoing_failures
        )
        return not is_over_budget and any(
            failure.remedy.is_limit_independent for failure in self._ongoing_failures
        )

    @cached_property
    def _ongoing_failures(self) -> list[FailureSummary]:
        if self.assessment.health in (Health.OK, Health.UNKNOWN):
            return []
        failures = read_failures(self.report, {self.token.pk: self.token}, {})
        return [failure for failure in failures if failure.token and failure.is_ongoing]

    @cached_property
    def causes(self) -> list[OngoingCause]:
        """Return the causes of the errors that `assessment` counts, most severe first."""
        causes = [
            OngoingCause(failure.name, failure.remedy.text, bool(failure.remedy.raise_to))
            for failure in self._ongoing_failures
        ]
        if {HealthReason.HIGH_LATENCY, HealthReason.STALLED_REQUESTS} & {*self.assessment.reasons}:
            definition = get_limit_definition(FailureCause.HIGH_LATENCY)
            causes.append(OngoingCause(gettext(definition.name), gettext(definition.remedy)))
        return list(dict.fromkeys(causes))[:MAX_CAUSES]
