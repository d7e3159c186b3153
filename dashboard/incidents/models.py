"""Incidents, their notes, and the thresholds for incidents and alerts."""

from datetime import timedelta

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.nodaro.limits import LimitDefinition, get_limit_definition
from dashboard.tokens.models import Token


class CloseReason(models.TextChoices):
    STOPPED = "stopped", _("The failures stopped.")
    IDLE = (
        "idle",
        _(
            "The failures stopped, but so did the requests. "
            "The caller finished, gave up or no longer uses the gateway."
        ),
    )
    UNOBSERVED = (
        "unobserved",
        _("Closed because its end could not be observed. The failures may be ongoing."),
    )


class IncidentState(models.TextChoices):
    ONGOING = "ongoing", _("Ongoing")
    IDLE = "idle", _("Idle")
    UNOBSERVED = "unobserved", _("Not observed")
    CLOSED = "closed", _("Closed")
    CLOSED_UNOBSERVED = "closed_unobserved", _("Closed, end not observed")

    @property
    def tone(self) -> str:
        return {IncidentState.ONGOING: "bad", IncidentState.CLOSED: "good"}.get(self, "warn")


class Incident(models.Model):
    """Sustained 429s or other failures with one cause and subject."""

    topic = models.TextField()
    cause = models.TextField()
    route = models.TextField(default="")
    subject = models.TextField(default="")
    # The most recently affected token. Null if unknown, or if a shared limit affected several.
    token = models.ForeignKey(Token, models.PROTECT, null=True, related_name="+")
    # Every affected token, with 0 for unattributed requests.
    token_ids = models.JSONField(default=list)
    # Pairs of epoch seconds between which other failures hid this cause. The last end may be null.
    masked_periods = models.JSONField(default=list)
    count = models.BigIntegerField(default=0)
    started_at = models.DateTimeField(db_index=True)
    last_at = models.DateTimeField(db_index=True)
    closed_at = models.DateTimeField(null=True)
    close_reason = models.TextField(choices=CloseReason, default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_open_incident", fields=["topic"], condition=Q(closed_at=None)
            )
        ]

    @property
    def limit(self) -> LimitDefinition:
        return get_limit_definition(self.cause, self.route, self.subject)

    @property
    def closed_state(self) -> IncidentState | None:
        """The final state, or None while the incident is open."""
        if not self.closed_at:
            return None
        is_unobserved = self.close_reason == CloseReason.UNOBSERVED
        return IncidentState.CLOSED_UNOBSERVED if is_unobserved else IncidentState.CLOSED

    @property
    def duration_seconds(self) -> float:
        return (self.last_at - self.started_at).total_seconds()


class Note(models.Model):
    incident = models.ForeignKey(Incident, models.CASCADE, related_name="notes")
    at = models.DateTimeField(default=timezone.now)
    author = models.TextField()
    text = models.TextField()


class Thresholds(models.Model):
    """The singleton row of thresholds, locked before opening an incident or enqueuing an alert.

    The table and its columns keep their released names.
    """

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    min_failures = models.PositiveIntegerField(default=10, db_column="refusals")
    min_duration_minutes = models.PositiveIntegerField(default=1, db_column="lasting_minutes")
    idle_timeout_minutes = models.PositiveIntegerField(default=5, db_column="quiet_minutes")
    near_percent = models.PositiveIntegerField(default=80)
    near_windows = models.PositiveIntegerField(default=5)
    invites_left = models.PositiveIntegerField(default=50)
    source_timeout_minutes = models.PositiveIntegerField(default=2, db_column="silent_minutes")
    expiry_warning_days = models.PositiveIntegerField(default=7)
    max_token_age_days = models.PositiveIntegerField(default=90)
    muted = models.JSONField(default=list)  # Disabled `AlertKind` values.
    language = models.TextField(default=settings.LANGUAGE_CODE)

    detected_until = models.DateTimeField(null=True)  # The detection checkpoint.

    class Meta:
        db_table = "incidents_rules"
        constraints = [models.CheckConstraint(condition=Q(id=1), name="one_set_of_rules")]

    @classmethod
    def get_current(cls) -> Thresholds:
        return cls.objects.first() or cls()

    @classmethod
    def get_for_update(cls) -> Thresholds:
        """Return the row, locked until the transaction ends."""
        return cls.objects.select_for_update().get_or_create(pk=1)[0]

    @property
    def min_duration(self) -> timedelta:
        return timedelta(minutes=self.min_duration_minutes)

    @property
    def idle_timeout(self) -> timedelta:
        return timedelta(minutes=self.idle_timeout_minutes)
