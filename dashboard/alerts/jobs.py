"""Background jobs of alerts."""

from datetime import timedelta

from django.conf import settings

from dashboard.alerts.conditions import check_conditions
from dashboard.alerts.models import Alert, AlertCondition, Delivery
from dashboard.alerts.outbox import deliver_alerts
from dashboard.traffic.retention.deletion import RetentionRule
from dashboard.traffic.retention.reference_time import get_retention_time


def prune_alerts() -> None:
    """Delete expired alerts, except those with a pending delivery, and expired conditions."""
    pending = Delivery.objects.exclude(due_at=None).values("alert")
    cutoff = get_retention_time() - timedelta(settings.KEEP_FAILURES_DAYS)
    RetentionRule([Alert.objects.exclude(pk__in=pending)], "at", cutoff).delete_expired()
    AlertCondition.objects.filter(seen_at__lt=cutoff).delete()


SCHEDULE = {check_conditions: 15, deliver_alerts: 2, prune_alerts: 3600}
