"""Status of the run history sync."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from django.conf import settings

from dashboard.core import clock
from dashboard.traffic.models import RunSyncCheckpoint

BACKFILL_PERIOD = timedelta(days=30)
RUN_SYNC_STALE_AGE = timedelta(seconds=45)


class RunSyncState(StrEnum):
    OFF = "off"  # Disabled by TOKENDECK_RUN_HISTORY.
    NONE = "none"  # Not read yet.
    OK = "ok"
    STALE = "stale"
    CLOSED = "closed"  # Nodaro does not allow the read.


@dataclass(frozen=True, kw_only=True)
class RunSyncStatus:
    state: RunSyncState
    read_at: datetime | None = None
    covers_since: datetime | None = None
    """All runs from this time to `read_at` are synced."""
    backfill_percent: int | None = None
    """None unless the backfill is in progress."""


def get_run_sync_status() -> RunSyncStatus:
    if not settings.RUN_HISTORY:
        return RunSyncStatus(state=RunSyncState.OFF)
    checkpoint = RunSyncCheckpoint.objects.first()
    if checkpoint is None or checkpoint.followed_at is None:
        is_closed = checkpoint and checkpoint.closed_at
        return RunSyncStatus(state=RunSyncState.CLOSED if is_closed else RunSyncState.NONE)

    if checkpoint.closed_at:
        state = RunSyncState.CLOSED
    elif not clock.is_recent(checkpoint.followed_at, RUN_SYNC_STALE_AGE):
        state = RunSyncState.STALE
    else:
        state = RunSyncState.OK
    covers_since = min(checkpoint.oldest_at or checkpoint.started_at, checkpoint.started_at)
    if checkpoint.backfilled:
        covers_since = checkpoint.started_at - BACKFILL_PERIOD
    percent = min(int(100 * (checkpoint.started_at - covers_since) / BACKFILL_PERIOD), 99)
    return RunSyncStatus(
        state=state,
        read_at=checkpoint.followed_at,
        covers_since=covers_since,
        backfill_percent=None if checkpoint.backfilled or checkpoint.closed_at else percent,
    )
