"""Alerts, their destinations and the outbox. The tables keep their released names."""

import uuid

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.alerts.errors import DeliveryFailedError
from dashboard.core.encryption import EncryptedTextField


class AlertKind(models.TextChoices):
    INCIDENT_OPENED = "opened", _("Incident opened")
    INCIDENT_CLOSED = "closed", _("Incident closed")
    NEAR_LIMIT = "near_limit", _("Token near its limit")
    INVITES_LOW = "invites_low", _("Invites low")
    SOURCE_STALE = "silent", _("Source not reporting")
    RECONNECT_REQUIRED = "reconnect", _("Reconnect required")
    RETIRED_TOKEN_ACCEPTED = "still_accepted", _("Revoked token still accepted")
    TOKEN_EXPIRING = "token_expiring", _("Token expires soon")
    TOKEN_EXPIRED = "token_expired", _("Token expired")
    TOKEN_OLD = "token_old", _("Token past its maximum age")


class AlertSeverity(models.TextChoices):
    """The values are apprise's notification types."""

    INFO = "info"
    SUCCESS = "success"
    WARNING = "warning"
    FAILURE = "failure"


class AlertCondition(models.Model):
    """A condition that a check has reported, stored so that it raises one alert only."""

    topic = models.TextField(primary_key=True)
    kind = models.TextField(choices=AlertKind)
    title = models.TextField()
    first_seen_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    is_alerted = models.BooleanField(default=False)

    class Meta:
        db_table = "incidents_condition"


class Destination(models.Model):
    name = models.TextField()
    service = models.TextField()
    address = EncryptedTextField()  # Any part of it may be a secret, even the host.

    class Meta:
        db_table = "incidents_destination"
        ordering = ["pk"]


class Alert(models.Model):
    """Stores the formatted text, so that every delivery attempt sends the same message."""

    at = models.DateTimeField(default=timezone.now, db_index=True)
    topic = models.TextField()  # Shared by an alert and the one that resolves it.
    kind = models.TextField(choices=AlertKind)
    severity = models.TextField(choices=AlertSeverity, db_column="tone")
    title = models.TextField()
    body = models.TextField()
    path = models.TextField()

    class Meta:
        db_table = "incidents_alert"

    @property
    def public_id(self) -> str:
        """The id that receivers deduplicate by. Unlike `pk`, it is not reused after a restore."""
        name = f"{self.at.timestamp():.6f} {self.topic} {self.kind} {self.severity}"
        return str(uuid.uuid5(uuid.NAMESPACE_OID, name))

    @property
    def incident_id(self) -> int | None:
        is_incident = self.kind in (AlertKind.INCIDENT_OPENED, AlertKind.INCIDENT_CLOSED)
        return int(self.topic.split()[-1]) if is_incident else None

    @property
    def is_recovery(self) -> bool:
        return self.severity == AlertSeverity.SUCCESS


class Delivery(models.Model):
    """An outbox row: the state of one alert for one destination."""

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="deliveries")
    destination = models.ForeignKey(Destination, models.CASCADE, related_name="deliveries")
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(null=True, db_index=True)  # Null once sent or abandoned.
    sent_at = models.DateTimeField(null=True)
    failed_at = models.DateTimeField(null=True)
    failed_status = models.PositiveSmallIntegerField(null=True)  # Null without an HTTP response.
    is_skipped = models.BooleanField(db_default=False)  # It cleared while held by a restore.

    class Meta:
        db_table = "incidents_delivery"
        ordering = ["pk"]

    @property
    def failure(self) -> DeliveryFailedError | None:
        return DeliveryFailedError(status=self.failed_status) if self.failed_at else None
