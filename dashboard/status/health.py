"""Health prepared for display: its labels, its tones and the header's indicator."""

from dataclasses import dataclass

from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from dashboard.status.notes import StatusTone
from dashboard.traffic.queries.health import Health, HealthReason, HealthReport

HEALTH_TONES = {
    Health.FAILING: StatusTone.BAD,
    Health.DEGRADED: StatusTone.WARN,
    Health.OK: StatusTone.GOOD,
    Health.UNKNOWN: StatusTone.NEUTRAL,
}
HEALTH_LABELS = {
    Health.FAILING: _("Failing"),
    Health.DEGRADED: _("Degraded"),
    Health.OK: _("Healthy"),
    Health.UNKNOWN: _("Health unknown"),
}


@dataclass(frozen=True, kw_only=True)
class HealthIndicator:
    health: Health
    token_count: int
    """The number of tokens that are in this state."""
    is_idle: bool
    """Whether a source is current but observed no traffic."""

    @property
    def tone(self) -> StatusTone:
        return HEALTH_TONES[self.health]

    @property
    def icon(self) -> str:
        return self.tone or StatusTone.INFO

    @property
    def label(self) -> str:
        return str(_("No traffic seen") if self.is_idle else HEALTH_LABELS[self.health])

    @property
    def scope(self) -> str:
        """The tokens that `label` applies to, or an empty string if it is not about tokens."""
        if self.health == Health.UNKNOWN or not self.token_count:
            return ""
        template = ngettext("%(count)d token", "%(count)d tokens", self.token_count)
        return template % {"count": self.token_count}


def get_failure_tone(health: Health) -> StatusTone:
    """Return the tone of an ongoing failure, which is never more severe than `health` is shown."""
    return StatusTone.BAD if health == Health.FAILING else StatusTone.WARN


def build_health_indicator(report: HealthReport) -> HealthIndicator:
    return HealthIndicator(
        health=report.health,
        token_count=sum(token.health == report.health for token in report.tokens.values()),
        is_idle=report.reasons == [HealthReason.NO_TRAFFIC],
    )
