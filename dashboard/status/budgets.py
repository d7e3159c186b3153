"""A row of the overview: a token, its health, its budget usage and its badges."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from dashboard.status.health import HEALTH_LABELS, HEALTH_TONES
from dashboard.status.notes import StatusNote, StatusTone
from dashboard.tokens.models import Token
from dashboard.traffic.queries.gauges import BudgetGauge
from dashboard.traffic.queries.health import Health, HealthAssessment, HealthReason
from dashboard.traffic.queries.outcomes import OutcomeCounts, OutcomeTotals
from dashboard.traffic.queries.series import UsagePoint
from dashboard.tuning.models import TemporaryRaise


class WindowNoteKind(TextChoices):
    CLOSED = "closed", _("no open window")
    COUNTED = "counted", _("resets in %(seconds)d s")
    APPROXIMATE = "approximate", _("resets in about %(seconds)d s")
    REPORTED = "reported", _("resets in %(seconds)d s, reported by Nodaro")


class BudgetNoteKind(TextChoices):
    HEALTH = "health", "%(label)s"
    NEVER_USED = "never_used", _("no recorded usage")
    LAST_USED = "last_used", _("last used %(ago)s")
    OLD_TOKEN = "old_token", _("Old token")
    NEW_TOKEN = "new_token", _("New token")
    DISABLED = "disabled", _("Disabled")
    TAKING_EFFECT = "taking_effect", _("Taking effect")
    RAISED = "raised", _("Reverts to %(usual)d at %(time)s")
    RAISE_OVERDUE = "raise_overdue", _("Revert to %(usual)d overdue")
    LIMIT_MISMATCH = "limit_mismatch", _("Nodaro still enforces %(limit)d")
    BYPASSING = "bypassing", _("Bypassing the gateway")
    FAILED_RUNS = (
        "failed_runs",
        ngettext_lazy(
            "%(failed)d of %(count)d run failed", "%(failed)d of %(count)d runs failed", "count"
        ),
    )
    QUEUED_NOW = "queued_now", ngettext_lazy("%(count)d in queue", "%(count)d in queue", "count")
    QUEUED_PAST_HOUR = (
        "queued_past_hour",
        ngettext_lazy("%(count)d request queued", "%(count)d requests queued", "count"),
    )


class SparklineBar(NamedTuple):
    """One minute's requests and runs, by result."""

    succeeded: int = 0
    unclassified: int = 0
    rate_limited: int = 0
    failed: int = 0


def build_sparkline_bar(minute: UsagePoint) -> SparklineBar | None:
    """Return the bar for `minute`, or None if no source covered it."""
    if minute.accepted is None:
        return None
    outcomes, failed_runs = minute.outcomes or OutcomeCounts(), minute.failed_runs or 0
    # `accepted` includes runs that only run history saw. A failed run was first accepted.
    succeeded = max(max(outcomes.success, minute.accepted) - failed_runs, 0)
    failed = outcomes.errors - outcomes.rate_limited + failed_runs
    return SparklineBar(succeeded, outcomes.unclassified, outcomes.rate_limited, failed)


@dataclass(frozen=True, kw_only=True)
class TokenBudgetStatus:
    token: Token
    gauge: BudgetGauge
    minutes: list[UsagePoint]
    assessment: HealthAssessment
    past_hour: OutcomeTotals
    temporary_raise: TemporaryRaise | None
    enforced_limit: int | None
    """The limit that Nodaro enforces. Set only if it differs from the saved limit."""
    is_replaced: bool
    is_replacement: bool
    """With `is_replaced`, distinguishes the two same-named tokens of a rotation in progress."""

    @cached_property
    def sparkline_bars(self) -> list[SparklineBar | None]:
        return [build_sparkline_bar(minute) for minute in self.minutes]

    @property
    def sparkline_totals(self) -> SparklineBar:
        bars = filter(None, self.sparkline_bars)
        return SparklineBar(*map(sum, zip(*bars, strict=True)))

    @property
    def has_sparkline(self) -> bool:
        is_covered = self.gauge.observed and self.peak_per_minute is not None
        return is_covered or any(self.sparkline_totals)

    @property
    def peak_per_minute(self) -> int | None:
        counts = (minute.counted for minute in self.minutes)
        return max((count for count in counts if count is not None), default=None)

    @property
    def has_runs(self) -> bool:
        """Whether run history has recent runs. It omits other requests, so 0 is not zero usage."""
        runs = self.gauge.runs_past_minute
        return runs is not None and bool(runs or (self.peak_per_minute and not self.gauge.stale))

    @property
    def failed_runs_note(self) -> StatusNote | None:
        """The past hour's failed runs, if any. It has a tone only while they affect health."""
        totals, reasons = self.past_hour, self.assessment.reasons
        if not totals.failed_runs:
            return None
        tone = StatusTone.NEUTRAL
        if HealthReason.RUNS_FAILING in reasons:
            tone = StatusTone.BAD
        elif HealthReason.ELEVATED_RUN_FAILURES in reasons:
            tone = StatusTone.WARN
        params = {"failed": totals.failed_runs, "count": totals.finished_runs}
        return StatusNote(BudgetNoteKind.FAILED_RUNS, params, tone)

    @property
    def window_note(self) -> StatusNote:
        gauge = self.gauge
        if gauge.resets_in_seconds is None:
            return StatusNote(WindowNoteKind.CLOSED)
        kind = WindowNoteKind.APPROXIMATE if gauge.approximate else WindowNoteKind.COUNTED
        return StatusNote(kind, {"seconds": gauge.resets_in_seconds})

    @property
    def last_use_note(self) -> StatusNote:
        if self.token.last_used_at is None:
            return StatusNote(BudgetNoteKind.NEVER_USED)
        return StatusNote(BudgetNoteKind.LAST_USED, {"ago": self.token.last_used_at})

    @property
    def badges(self) -> list[StatusNote]:
        return [
            *self._iter_health_badges(),
            *self._iter_token_badges(),
            *self._iter_traffic_badges(),
        ]

    def _iter_health_badges(self) -> Iterator[StatusNote]:
        if (health := self.assessment.health) in (Health.FAILING, Health.DEGRADED):
            params = {"label": str(HEALTH_LABELS[health])}
            yield StatusNote(BudgetNoteKind.HEALTH, params, HEALTH_TONES[health])

    def _iter_token_badges(self) -> Iterator[StatusNote]:
        if self.is_replaced and self.token.is_active:
            yield StatusNote(BudgetNoteKind.OLD_TOKEN)
        elif self.is_replacement:
            yield StatusNote(BudgetNoteKind.NEW_TOKEN, tone=StatusTone.INFO)
        if not self.token.is_active:
            yield StatusNote(BudgetNoteKind.DISABLED)
        if self.token.is_propagating:
            yield StatusNote(BudgetNoteKind.TAKING_EFFECT, tone=StatusTone.INFO)
        if temporary_raise := self.temporary_raise:
            params = {"usual": temporary_raise.usual_limit}
            if temporary_raise.is_overdue:
                yield StatusNote(BudgetNoteKind.RAISE_OVERDUE, params, StatusTone.WARN)
            else:
                yield StatusNote(
                    BudgetNoteKind.RAISED,
                    {**params, "time": temporary_raise.ends_at},
                    StatusTone.INFO,
                )

    def _iter_traffic_badges(self) -> Iterator[StatusNote]:
        if limit := self.enforced_limit:
            yield StatusNote(BudgetNoteKind.LIMIT_MISMATCH, {"limit": limit}, StatusTone.BAD)
        if self.gauge.bypassed:
            yield StatusNote(BudgetNoteKind.BYPASSING, tone=StatusTone.WARN)
        if count := self.gauge.queued_count:
            yield StatusNote(BudgetNoteKind.QUEUED_NOW, {"count": count}, StatusTone.INFO)
        if count := self.gauge.queued_past_hour:
            yield StatusNote(BudgetNoteKind.QUEUED_PAST_HOUR, {"count": count}, StatusTone.GOOD)
