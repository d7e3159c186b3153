"""The only tables that a gateway writes to."""

from datetime import timedelta

from django.db import models

from dashboard.core import clock

HEARTBEAT_TIMEOUT = timedelta(seconds=5)


class GatewayInstance(models.Model):
    """One run of a gateway process, from its start to its last heartbeat."""

    id = models.UUIDField(primary_key=True)
    started_at = models.DateTimeField()
    seen_at = models.DateTimeField(db_index=True)  # All earlier records have been written.
    stopped = models.BooleanField(default=False)  # Shut down cleanly, with no records lost.
    batches = models.BigIntegerField(default=0)
    waiting = models.JSONField(default=dict)  # Queued request counts by credential.
    # How far the clock jumped at `seen_at`, if that ended this period. See `interruptions.py`.
    skipped_seconds = models.FloatField(default=0, db_default=0)

    class Meta:
        db_table = "traffic_gateway"

    @property
    def is_running(self) -> bool:
        return not self.stopped and clock.is_recent(self.seen_at, HEARTBEAT_TIMEOUT)


class RecordBatch(models.Model):
    """Records pending ingestion. The row is deleted in the transaction that ingests it."""

    gateway = models.ForeignKey(GatewayInstance, models.CASCADE, db_index=False, related_name="+")
    since = models.DateTimeField()  # When the gateway's previous batch ended.
    size = models.IntegerField()
    lines = models.BinaryField()

    class Meta:
        db_table = "traffic_batch"


class RecordLoss(models.Model):
    """Requests that were forwarded but not recorded, because a gateway's buffer was full."""

    id = models.UUIDField(primary_key=True)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)
    count = models.BigIntegerField()

    class Meta:
        db_table = "traffic_loss"
