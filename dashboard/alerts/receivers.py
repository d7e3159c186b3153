"""Enqueues an alert when an incident opens or closes, in the same transaction."""

from django.dispatch import receiver

from dashboard.alerts.events import IncidentClosed, IncidentOpened
from dashboard.alerts.outbox import enqueue_alert
from dashboard.incidents.models import Incident, Thresholds
from dashboard.incidents.signals import incident_closed, incident_opened


@receiver(incident_opened)
def enqueue_opened_alert(*, incident: Incident, thresholds: Thresholds, **kwargs: object) -> None:
    enqueue_alert(IncidentOpened(incident), thresholds)


@receiver(incident_closed)
def enqueue_closed_alert(*, incident: Incident, thresholds: Thresholds, **kwargs: object) -> None:
    enqueue_alert(IncidentClosed(incident), thresholds)
