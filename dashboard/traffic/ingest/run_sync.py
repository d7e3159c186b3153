"""Run history sync: a one-time 30-day backfill, newest first, and polling for new runs."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from datetime import datetime, timedelta
from itertools import batched

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from dashboard.account.client import nodaro_job
from dashboard.core import clock
from dashboard.core.periods import MINUTE, round_down
from dashboard.nodaro import executions as nodaro
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import NodaroError
from dashboard.nodaro.limits import FailureCause
from dashboard.nodaro.pagination import limit_pages
from dashboard.traffic.ingest import run_matching, run_storage
from dashboard.traffic.ingest.lock import acquire_ingest_lock
from dashboard.traffic.models import CauseRollup, RunSyncCheckpoint, TokenActivity, WorkflowRun
from dashboard.traffic.queries.run_sync_status import BACKFILL_PERIOD

logger = logging.getLogger(__name__)

ACTIVE_POLL_INTERVAL = timedelta(seconds=2)
"""While a result is expected, or runs are failing."""
DEFAULT_POLL_INTERVAL = timedelta(seconds=5)
IDLE_POLL_INTERVAL = timedelta(seconds=15)
IDLE_TIMEOUT = timedelta(hours=1)
"""The age from which a run, even an unfinished one, no longer shortens the poll interval."""
RECENT_RESULT_PERIOD = timedelta(seconds=90)
MAX_BACKOFF_INTERVAL = timedelta(minutes=1)
ACCESS_DENIED_POLL_INTERVAL = timedelta(minutes=15)
POLL_OVERLAP = timedelta(minutes=1)
"""Overlap between consecutive polls, to include rows that were committed late."""
INITIAL_LOOKBACK = timedelta(minutes=5)
ACCESS_CHECK_INTERVAL = timedelta(minutes=1)
REFRESH_BATCH_SIZE = 3 * nodaro.ID_BATCH_SIZE
BACKFILL_TIME_LIMIT_SECONDS = 2
MISSING_RUN_STATUS = "vanished"


@nodaro_job
def sync_runs(api: NodaroApi) -> None:
    if not settings.RUN_HISTORY:
        return
    now = timezone.now()
    defaults = {"started_at": now, "newest_at": now - INITIAL_LOOKBACK}
    checkpoint, _ = RunSyncCheckpoint.objects.get_or_create(defaults, pk=1)
    if clock.is_recent(checkpoint.tried_at, _compute_poll_interval(checkpoint, now)):
        return
    RunSyncCheckpoint.objects.update(tried_at=now)
    with _record_sync_failure(checkpoint):
        if not _fetch_new_runs(api, checkpoint):
            _check_access(api, checkpoint)
        RunSyncCheckpoint.objects.update(followed_at=now, failing_since=None, closed_at=None)
        _refresh_unfinished_runs(api, checkpoint, before=now)


@nodaro_job
def backfill_runs(api: NodaroApi) -> None:
    """Fetch older runs for up to `BACKFILL_TIME_LIMIT_SECONDS`, provided that polling works."""
    checkpoint = RunSyncCheckpoint.objects.filter(
        backfilled=False, followed_at__isnull=False, failing_since=None
    ).first()
    if checkpoint is None or not settings.RUN_HISTORY:
        return
    since = checkpoint.started_at - BACKFILL_PERIOD
    after = (checkpoint.oldest_at, checkpoint.oldest_id) if checkpoint.oldest_at else None
    deadline = time.monotonic() + BACKFILL_TIME_LIMIT_SECONDS
    with _record_sync_failure(checkpoint):
        while rows := nodaro.fetch_page(api, since=since, after=after, newest_first=True):
            after = rows[-1].cursor
            with acquire_ingest_lock():
                _store_runs(rows, checkpoint)
                RunSyncCheckpoint.objects.update(oldest_at=after[0], oldest_id=after[1])
            if time.monotonic() > deadline:
                return
        nodaro.check_readable(api)
        RunSyncCheckpoint.objects.update(backfilled=True)


def _compute_poll_interval(checkpoint: RunSyncCheckpoint, now: datetime) -> timedelta:
    if checkpoint.closed_at:
        return ACCESS_DENIED_POLL_INTERVAL
    is_idle = now - checkpoint.newest_at > IDLE_TIMEOUT
    base_interval = IDLE_POLL_INTERVAL if is_idle else DEFAULT_POLL_INTERVAL
    if checkpoint.failing_since and checkpoint.tried_at:
        return min(
            max(base_interval, checkpoint.tried_at - checkpoint.failing_since), MAX_BACKOFF_INTERVAL
        )
    return ACTIVE_POLL_INTERVAL if _has_activity(checkpoint, now) else base_interval


def _has_activity(checkpoint: RunSyncCheckpoint, now: datetime) -> bool:
    """Return whether runs are unfinished, failing, or were relayed since the last poll."""
    unfinished = WorkflowRun.objects.filter(
        read_at__isnull=False, started_at__gt=now - IDLE_TIMEOUT
    )
    failures = CauseRollup.objects.filter(
        step=MINUTE,
        start__gte=round_down(now - RECENT_RESULT_PERIOD, MINUTE),
        cause=FailureCause.RUN_FAILED,
    )
    relayed = TokenActivity.objects.filter(
        accepted_at__gte=(checkpoint.tried_at or now) - ACTIVE_POLL_INTERVAL
    )
    return unfinished.exists() or failures.exists() or relayed.exists()


@contextmanager
def _record_sync_failure(checkpoint: RunSyncCheckpoint) -> Iterator[None]:
    try:
        yield
    except NodaroError as error:
        now = timezone.now()
        RunSyncCheckpoint.objects.update(failing_since=checkpoint.failing_since or now)
        if not isinstance(error, nodaro.RunHistoryUnavailableError):
            raise
        if checkpoint.closed_at is None:
            logger.warning("Nodaro does not allow reading run history. Other sources still work.")
            RunSyncCheckpoint.objects.update(closed_at=now)


def _fetch_new_runs(api: NodaroApi, checkpoint: RunSyncCheckpoint) -> bool:
    """Fetch and store the runs since `checkpoint`. Return whether Nodaro sent any rows."""
    since, after = checkpoint.newest_at - POLL_OVERLAP, None
    for _ in limit_pages():  # After the limit, the next poll continues from the checkpoint.
        if not (rows := nodaro.fetch_page(api, since=since, after=after, newest_first=False)):
            break
        after = rows[-1].cursor
        with acquire_ingest_lock():
            _store_runs(rows, checkpoint)
            RunSyncCheckpoint.objects.filter(newest_at__lt=after[0]).update(newest_at=after[0])
    return after is not None


def _check_access(api: NodaroApi, checkpoint: RunSyncCheckpoint) -> None:
    now = timezone.now()
    had_rows = checkpoint.newest_at > (checkpoint.checked_at or checkpoint.started_at)
    is_due = not clock.is_recent(checkpoint.checked_at, ACCESS_CHECK_INTERVAL)
    if is_due or had_rows or checkpoint.closed_at:
        nodaro.check_readable(api)
        RunSyncCheckpoint.objects.update(checked_at=now)


def _refresh_unfinished_runs(
    api: NodaroApi, checkpoint: RunSyncCheckpoint, *, before: datetime
) -> None:
    """Refresh unfinished runs, least recently read first, so stuck runs cannot starve others."""
    unfinished = WorkflowRun.objects.filter(
        Q(read_at__lt=before) | Q(read_at__gt=clock.get_future_cutoff())
    ).order_by("read_at")
    run_ids = list(unfinished.values_list("pk", flat=True)[:REFRESH_BATCH_SIZE])
    for requested_ids in map(set, batched(run_ids, nodaro.ID_BATCH_SIZE, strict=False)):
        rows = nodaro.fetch_by_ids(api, requested_ids)
        if not rows:
            nodaro.check_readable(api, requested_ids)
        with acquire_ingest_lock():
            _store_runs(rows, checkpoint)
            missing_ids = requested_ids - {row.id for row in rows}
            WorkflowRun.objects.filter(pk__in=missing_ids).update(
                status=MISSING_RUN_STATUS, read_at=None
            )


def _store_runs(rows: list[nodaro.ExecutionRow], checkpoint: RunSyncCheckpoint) -> None:
    now = timezone.now()
    stored = {run.pk: run for run in WorkflowRun.objects.filter(pk__in=[row.id for row in rows])}
    updates: list[run_storage.RunUpdate] = []
    for row in rows:
        old = stored.get(row.id)
        run = copy(old) if old else _build_run(row, now)
        run.status, run.credits = row.status, row.credits
        run.workflow_id = row.workflow_id
        run.read_at = now if row.status in nodaro.UNFINISHED_STATUSES else None
        updates.append((old, run))
    run_matching.classify_runs([run for old, run in updates if old is None])
    for row, (old, run) in zip(rows, updates, strict=True):
        if run.read_at:  # Also a finished run that was resumed.
            run.finished_at, run.failure_reason = None, ""
        elif old is None or old.read_at:
            run.finished_at = _estimate_finish_time(old.read_at if old else run.started_at, now)
            run.failure_reason = row.failure_reason or ""
            run.is_backfilled = run.finished_at < checkpoint.started_at
    run_storage.save_runs(updates)


def _estimate_finish_time(unfinished_at: datetime | None, now: datetime) -> datetime:
    """Date a recent result `now`, and an older one when the run was last known to be unfinished.

    A backfill or a sync after downtime therefore does not change the current health.
    """
    return unfinished_at if unfinished_at and now - unfinished_at > RECENT_RESULT_PERIOD else now


def _build_run(row: nodaro.ExecutionRow, now: datetime) -> WorkflowRun:
    return WorkflowRun(
        id=row.id,
        token_nodaro_id=row.token_id,
        created_at=row.created_at,
        seen_at=now,
    )
