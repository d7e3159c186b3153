"""Background jobs of incidents."""

from datetime import timedelta

from django.conf import settings

from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.traffic.retention.deletion import RetentionRule
from dashboard.traffic.retention.reference_time import get_retention_time


def prune_incidents() -> None:
    """Delete closed incidents whose rollups have expired."""
    cutoff = get_retention_time() - timedelta(settings.KEEP_ROLLUPS_DAYS)
    RetentionRule([Incident.objects.all()], "closed_at", cutoff).delete_expired()


SCHEDULE = {detect_incidents: 5, prune_incidents: 3600}
