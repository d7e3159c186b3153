"""The local mirror of Nodaro's run history, and its sync checkpoint."""

from django.db import models
from django.db.models import Q

from dashboard.tokens.models import Token


class RunPath(models.TextChoices):
    UNDECIDED = "undecided"
    GATEWAY = "gateway"
    UNATTRIBUTED = "unattributed"  # Through the gateway, with an unattributed credential.
    DIRECT = "direct"
    SDK = "sdk"  # Through the gateway to `POST /v1/workflows/:id/run`, which spends no budget.


class WorkflowRun(models.Model):
    """An accepted `POST /v1/api/run`, or an SDK or CLI run that the gateway relayed."""

    id = models.TextField(primary_key=True)
    token = models.ForeignKey(Token, models.DO_NOTHING, null=True, db_index=False)
    token_nodaro_id = models.TextField()
    workflow_id = models.TextField()
    status = models.TextField()
    credits = models.BigIntegerField()
    created_at = models.DateTimeField()  # By Nodaro's clock.
    started_at = models.DateTimeField()  # Estimated, by the local clock.
    seen_at = models.DateTimeField()  # Time of the first read.
    read_at = models.DateTimeField(null=True)  # Time of the last read; null once finished.
    via = models.TextField(choices=RunPath, default=RunPath.UNDECIDED)
    unsettled_at = models.DateTimeField(null=True)  # Set while `via` may still change.
    # When the result counts in the rollups. Null until then, or if it was never counted.
    finished_at = models.DateTimeField(null=True)
    failure_reason = models.TextField(default="")  # A `RunFailureReason`, never Nodaro's message.
    is_backfilled = models.BooleanField(default=False)  # Finished before the first sync.

    class Meta:
        db_table = "traffic_run"
        indexes = [
            models.Index(name="run_token", fields=["token", "started_at"]),
            models.Index(
                name="run_unfinished", fields=["read_at"], condition=Q(read_at__isnull=False)
            ),
            models.Index(
                name="run_unsettled",
                fields=["unsettled_at"],
                condition=Q(unsettled_at__isnull=False),
            ),
            models.Index(
                name="run_without_token",
                fields=["token", "token_nodaro_id"],  # Otherwise SQLite prefers run_token.
                condition=Q(token=None),
            ),
        ]


class RunSyncCheckpoint(models.Model):
    """A singleton row with the progress of the run history sync."""

    started_at = models.DateTimeField()
    newest_at = models.DateTimeField()  # Of the newest polled run, by Nodaro's clock.
    followed_at = models.DateTimeField(null=True)  # When a poll last completed.
    tried_at = models.DateTimeField(null=True)
    failing_since = models.DateTimeField(null=True)
    checked_at = models.DateTimeField(null=True)  # When read access was last verified.
    closed_at = models.DateTimeField(null=True)
    clock_ahead = models.FloatField(default=0)  # Nodaro's clock minus the local one, in seconds.

    oldest_at = models.DateTimeField(null=True)  # With `oldest_id`, the backfill cursor.
    oldest_id = models.TextField(default="")
    backfilled = models.BooleanField(default=False)

    class Meta:
        db_table = "traffic_history"
