"""The request log and the working tables of ingestion."""

from datetime import timedelta

from django.db import models
from django.db.models import Q
from django.utils import timezone

from dashboard.tokens.models import Token
from dashboard.traffic.models.gateways import GatewayInstance
from dashboard.traffic.models.record_columns import add_record_columns

MAX_OPEN_DURATION = timedelta(minutes=11)  # ?wait=true responds within 10 minutes.


@add_record_columns
class RequestLog(models.Model):
    """One request through a gateway. Paginate by (`sent_at`, `id`).

    The other columns are generated from `RequestRecord`. mypy checks their names in queries but
    does not know their types: use `convert_to_record` to read them from a row.
    """

    sent_at = models.DateTimeField()  # Epoch seconds in the record.
    token = models.ForeignKey(
        Token, models.DO_NOTHING, null=True, db_index=False, db_constraint=False, related_name="+"
    )

    # Set while the request is open. The response's row then replaces this one.
    open_at = models.ForeignKey(
        GatewayInstance,
        models.DO_NOTHING,
        null=True,
        db_index=False,
        db_constraint=False,
        related_name="+",
    )
    number = models.BigIntegerField(null=True)

    class Meta:
        db_table = "traffic_request"
        indexes = [
            models.Index(name="request_time", fields=["sent_at"]),
            models.Index(name="request_token", fields=["token", "sent_at"]),
            models.Index(name="request_status", fields=["status", "sent_at"]),
            models.Index(name="request_route", fields=["route", "sent_at"]),
            models.Index(name="request_address", fields=["address", "sent_at"]),
            models.Index(name="request_client", fields=["client", "sent_at"]),
            models.Index(
                name="request_cause", fields=["cause", "sent_at"], condition=Q(cause__isnull=False)
            ),
            models.Index(
                name="request_run", fields=["execution_id"], condition=Q(execution_id__isnull=False)
            ),
            models.Index(
                name="request_open",
                fields=["open_at", "number"],
                condition=Q(open_at__isnull=False),
            ),
        ]

    @property
    def is_open(self) -> bool:
        """Whether a response may still arrive. Use `select_related("open_at")` to avoid a query."""
        is_recent = timezone.now() - self.sent_at < MAX_OPEN_DURATION
        return is_recent and self.open_at is not None and self.open_at.is_running


class TokenActivity(models.Model):
    """A token's latest activity at the gateway. A token that was never observed has no row."""

    token = models.OneToOneField(Token, models.CASCADE, primary_key=True, related_name="activity")
    first_seen_at = models.DateTimeField()
    seen_at = models.DateTimeField()
    accepted_at = models.DateTimeField(null=True)
    rate_limited_at = models.DateTimeField(null=True)  # The latest budget 429.
    enforced_limit = models.IntegerField(null=True)

    class Meta:
        db_table = "traffic_activity"


class UnattributedCredential(models.Model):
    """A credential that Nodaro accepted and that is not attributed to a token."""

    fingerprint = models.TextField(primary_key=True)
    prefix = models.TextField(db_index=True)
    seen_at = models.DateTimeField()

    class Meta:
        db_table = "traffic_stranger"


class StoredAttempt(models.Model):
    """A recent completed request, as input to the window rule. Times are epoch seconds."""

    credential = models.TextField()
    sent_at = models.FloatField()
    responded_at = models.FloatField(null=True)
    rate_limited = models.BooleanField()
    limit = models.IntegerField(null=True)
    ambiguous = models.BooleanField(default=False)
    counted = models.BooleanField(default=True)

    class Meta:
        db_table = "traffic_attempt"
        indexes = [models.Index(name="attempt_credential", fields=["credential", "sent_at"])]


class StoredWindow(models.Model):
    """The latest computed state of a `RateLimitWindow`, with the same fields."""

    token = models.ForeignKey(Token, models.CASCADE, db_index=False, related_name="windows")
    opened_at = models.FloatField()
    ends_at = models.FloatField()
    accepted = models.IntegerField()
    last_accepted_at = models.FloatField(null=True)
    confirmed = models.BooleanField()
    rate_limited_at = models.FloatField(null=True)
    limit = models.IntegerField(null=True)
    unexplained_at = models.FloatField(null=True)

    class Meta:
        db_table = "traffic_window"
        indexes = [models.Index(name="window_token", fields=["token", "opened_at"])]


class IngestLock(models.Model):
    """A singleton row that is locked before any write to the log, the windows or the rollups."""

    class Meta:
        db_table = "traffic_turn"
