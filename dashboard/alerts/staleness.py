"""Finds the queued deliveries that a restore has made obsolete."""

from datetime import datetime
from functools import cached_property

from dashboard.account.restore import RestoreAction
from dashboard.alerts.checks import CheckResults, CheckState, run_checks
from dashboard.alerts.models import Alert, AlertSeverity, Delivery
from dashboard.audit.models import AuditEntry
from dashboard.incidents.models import CloseReason, Incident, Thresholds


class StaleDeliveryFilter:
    """Caches its queries, so use a new instance for each delivery run."""

    def is_stale(self, delivery: Delivery) -> bool:
        """Return whether the alert cleared while held by a restore, or recovers one that did."""
        alert = delivery.alert
        if alert.is_recovery:
            previous = Delivery.objects.filter(
                destination=delivery.destination_id, alert__topic=alert.topic, pk__lt=delivery.pk
            ).last()
            return bool(previous and previous.is_skipped)
        was_held = self._resumed_at is not None and alert.at <= self._resumed_at
        return was_held and self._has_cleared(alert)

    def _has_cleared(self, alert: Alert) -> bool:
        recoveries = Alert.objects.filter(
            topic=alert.topic, severity=AlertSeverity.SUCCESS, pk__gt=alert.pk
        )
        if recoveries.exists():
            return True
        if alert.incident_id:  # Its closing alert may be muted.
            reasons = (CloseReason.STOPPED, CloseReason.IDLE)
            return Incident.objects.filter(pk=alert.incident_id, close_reason__in=reasons).exists()
        return self._check_results.get_state(alert.topic) == CheckState.CLEAR

    @cached_property
    def _resumed_at(self) -> datetime | None:
        entries = AuditEntry.objects.filter(action=RestoreAction.RESUME).order_by("-at")
        return entries.values_list("at", flat=True).first()

    @cached_property
    def _check_results(self) -> CheckResults:
        return run_checks(Thresholds.get_current())
