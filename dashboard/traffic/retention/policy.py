"""Retention: deletion by age, then by priority until the database is under its size cap."""

import logging
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from dashboard.core.index_scans import list_distinct_values, scan_index
from dashboard.core.periods import HOUR, MINUTE
from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.ingest import request_log
from dashboard.traffic.ingest.run_sync import POLL_OVERLAP
from dashboard.traffic.models import (
    CallerRollup,
    CauseRollup,
    GatewayInstance,
    HealthRollup,
    LatencyRollup,
    RecordBatch,
    RecordLoss,
    RequestLog,
    RouteRollup,
    RunPath,
    RunSyncCheckpoint,
    StoredAttempt,
    StoredWindow,
    UnattributedCredential,
    UsageRollup,
    WorkflowRollup,
    WorkflowRun,
)
from dashboard.traffic.models.rollups import HEALTH_ROLLUP_TTL, HEALTH_STEP_SECONDS, Rollup
from dashboard.traffic.retention import database_size
from dashboard.traffic.retention.deletion import DELETE_BATCH_SIZE, RetentionRule
from dashboard.traffic.retention.reference_time import get_retention_time

logger = logging.getLogger(__name__)

ROLLUP_MODELS: tuple[type[Rollup], ...] = (
    *(UsageRollup, LatencyRollup, HealthRollup, CauseRollup),
    *(CallerRollup, RouteRollup, WorkflowRollup),
)
MIN_FAILURE_STATUS = 400
DETAIL_RETENTION_DAYS = 35
"""Retention of runs, windows and per-minute rollups. Must exceed the backfill period."""
MIN_REQUEST_RETENTION = timedelta(minutes=15)
"""The size cap keeps newer requests, which may still be completed, attributed or matched."""
ESTIMATED_ROW_BYTES = 1000
"""An overestimate of a request's size with indexes, so that a round does not delete too many."""
MIN_ROWS_PER_ROUND = 500
ATTEMPT_TTL = timedelta(hours=1)
UNATTRIBUTED_CREDENTIAL_TTL = timedelta(days=7)
OPEN_REQUEST_TTL = timedelta(days=1)


def enforce_retention() -> None:
    for rule in build_retention_rules():
        rule.delete_expired()
    _enforce_size_cap()
    database_size.vacuum_free_pages()


def delete_expired_ingest_state() -> None:
    """Delete the working rows of ingestion that no late record can need."""
    backlog_since = RecordBatch.objects.order_by("pk").values_list("since", flat=True).first()
    now = backlog_since or get_retention_time()
    expired_attempts = StoredAttempt.objects.filter(sent_at__lt=(now - ATTEMPT_TTL).timestamp())
    while ids := list(expired_attempts.values_list("pk", flat=True)[:DELETE_BATCH_SIZE]):
        StoredAttempt.objects.filter(pk__in=ids).delete()
    UnattributedCredential.objects.filter(seen_at__lt=now - UNATTRIBUTED_CREDENTIAL_TTL).delete()
    open_requests = request_log.get_open_requests().values_list("pk", "sent_at")
    abandoned_ids = [pk for pk, sent_at in open_requests if sent_at < now - OPEN_REQUEST_TTL]
    RequestLog.objects.filter(pk__in=abandoned_ids).update(open_at=None, number=None)


def get_detail_retention_cutoff() -> datetime:
    return _compute_cutoff(min(DETAIL_RETENTION_DAYS, settings.KEEP_ROLLUPS_DAYS))


def get_log_retention_cutoff(*, failures_only: bool) -> datetime:
    """Return the time from which no request, or no failed request, has expired by age."""
    days = settings.KEEP_FAILURES_DAYS
    return _compute_cutoff(days if failures_only else min(days, settings.KEEP_SUCCESSES_DAYS))


def build_retention_rules() -> list[RetentionRule]:
    now = get_retention_time()
    rollup_cutoff = now - timedelta(settings.KEEP_ROLLUPS_DAYS)
    detail_cutoff = max(rollup_cutoff, now - timedelta(DETAIL_RETENTION_DAYS))
    cutoffs_by_step = {
        HEALTH_STEP_SECONDS: timezone.now() - HEALTH_ROLLUP_TTL,
        MINUTE: detail_cutoff,
        HOUR: rollup_cutoff,
    }
    # Keep the runs in the poll overlap at any age, or the next poll would count them again.
    poll_starts = [
        newest_at - POLL_OVERLAP
        for newest_at in RunSyncCheckpoint.objects.values_list("newest_at", flat=True)
    ]
    runs = (
        WorkflowRun.objects.filter(Q(created_at__lt=poll_starts[0]) | Q(via=RunPath.SDK))
        if poll_starts
        else WorkflowRun.objects.all()
    )
    ingested_gateways = GatewayInstance.objects.exclude(
        Exists(RecordBatch.objects.filter(gateway=OuterRef("pk")))
    )
    return [
        _build_success_rule(now - timedelta(settings.KEEP_SUCCESSES_DAYS)),
        _build_failure_rule(now - timedelta(settings.KEEP_FAILURES_DAYS)),
        RetentionRule(
            _partition_by_token(StoredWindow.objects.all()), "opened_at", detail_cutoff.timestamp()
        ),
        RetentionRule(
            [*_partition_by_token(runs), runs.filter(token=None)], "started_at", detail_cutoff
        ),
        *(
            _build_rollup_rule(model, step, cutoffs_by_step[step])
            for model in ROLLUP_MODELS
            for step in model.STEPS
        ),
        # These two tables record which rollup periods were observed.
        RetentionRule([ingested_gateways], "seen_at", rollup_cutoff),
        RetentionRule([RecordLoss.objects.all()], "ended_at", rollup_cutoff),
    ]


def _enforce_size_cap() -> None:
    max_bytes = settings.MAX_SIZE_MB * 2**20
    if not (excess_bytes := database_size.compute_excess_bytes(max_bytes)):
        return
    before = timezone.now() - MIN_REQUEST_RETENTION
    unattributed_errors = [
        scan_index(RequestLog.objects.filter(token=None), "status", status) for status in (401, 404)
    ]
    for rule in (
        RetentionRule(unattributed_errors, "sent_at", before),
        _build_success_rule(before),
        _build_failure_rule(before),
    ):
        while rule.delete_expired(
            max_rows=max(excess_bytes / ESTIMATED_ROW_BYTES, MIN_ROWS_PER_ROUND)
        ):
            if not (excess_bytes := database_size.compute_excess_bytes(max_bytes)):
                return
    logger.warning("The database exceeds TOKENDECK_MAX_SIZE_MB and has no old requests to delete.")


def _build_success_rule(before: datetime) -> RetentionRule:
    statuses = list_distinct_values(RequestLog.objects.all(), "status", end=MIN_FAILURE_STATUS)
    partitions = [rows.filter(cause=None) for rows in _partition_by_status(statuses)]
    return RetentionRule(partitions, "sent_at", before)


def _build_failure_rule(before: datetime) -> RetentionRule:
    statuses = [
        None,
        *list_distinct_values(RequestLog.objects.all(), "status", start=MIN_FAILURE_STATUS),
    ]
    # A truncated response is a failure whatever its status.
    truncated = scan_index(RequestLog.objects.all(), "cause", FailureCause.TRUNCATED_RESPONSE)
    return RetentionRule([*_partition_by_status(statuses), truncated], "sent_at", before)


def _partition_by_status(statuses: Iterable[int | None]) -> list[QuerySet[Any]]:
    """Return one scan per status, so that each skips the rows with a longer retention."""
    return [scan_index(RequestLog.objects.all(), "status", status) for status in statuses]


def _build_rollup_rule(model: type[Rollup], step: int, before: datetime) -> RetentionRule:
    rows = model._default_manager.filter(step=step)
    return RetentionRule(
        [rows] if model is CauseRollup else _partition_by_token(rows), "start", before
    )


def _partition_by_token(rows: QuerySet[Any]) -> list[QuerySet[Any]]:
    return [rows.filter(token_id=token_id) for token_id in list_distinct_values(rows, "token_id")]


def _compute_cutoff(days: int) -> datetime:
    return timezone.now() - timedelta(days=days)
