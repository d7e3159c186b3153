"""Matching of runs to gateway requests, so that a run in both sources is counted once."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from http import HTTPStatus
from operator import itemgetter
from statistics import median

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from dashboard.core.periods import from_epoch
from dashboard.nodaro.budget import RUN_ROUTE
from dashboard.nodaro.executions import WORKFLOW_RUN_ROUTE
from dashboard.tokens.models import Token
from dashboard.traffic.ingest import run_storage
from dashboard.traffic.ingest.lock import acquire_ingest_lock
from dashboard.traffic.models import (
    RequestLog,
    RunPath,
    RunSyncCheckpoint,
    TokenActivity,
    WorkflowRun,
)
from dashboard.traffic.models.request_log import MAX_OPEN_DURATION
from dashboard.traffic.queries.gateway_status import get_gateway_status
from dashboard.traffic.records import RequestRecord

CLOCK_SKEW_TOLERANCE = timedelta(seconds=10)
MATCH_BATCH_SIZE = 3000
# One malformed id would fail the read of its whole batch.
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def match_runs() -> None:
    """Reclassify the runs that are undecided, matched only by time, or missing their token."""
    unsettled = WorkflowRun.objects.filter(unsettled_at__isnull=False)
    without_token = WorkflowRun.objects.filter(
        token=None, token_nodaro_id__in=Token.objects.values("nodaro_id")
    )
    if not (unsettled.exists() or without_token.exists()):
        return
    with acquire_ingest_lock():
        runs = {
            run.pk: run
            for queryset in (unsettled, without_token)
            for run in queryset[:MATCH_BATCH_SIZE]
        }
        updates = run_storage.prepare_run_updates(runs.values())
        classify_runs([new for _, new in updates])
        run_storage.save_runs(updates)


def mark_runs_for_rematch(records: Iterable[RequestRecord]) -> None:
    """Mark the runs of `records` as unsettled.

    They may have been synced before their requests were logged or attributed.
    """
    runs = WorkflowRun.objects.filter(
        pk__in=[record.execution_id for record in records if record.execution_id]
    )
    runs.exclude(via=RunPath.GATEWAY).update(unsettled_at=timezone.now())


def track_sdk_runs(records: Iterable[RequestRecord]) -> None:
    """Store the SDK and CLI runs that the logged `records` started, so that they are read by id."""
    start_times = {
        record.execution_id: from_epoch(record.sent_at)
        for record in records
        # A 200 repeats the id of an earlier run with the same Idempotency-Key.
        if record.route == WORKFLOW_RUN_ROUTE
        and record.status == HTTPStatus.ACCEPTED
        and _UUID_PATTERN.fullmatch(record.execution_id)
    }
    if not (start_times and settings.RUN_HISTORY):
        return
    stored_ids = set(WorkflowRun.objects.filter(pk__in=start_times).values_list("pk", flat=True))
    runs = [
        WorkflowRun(
            id=run_id,
            status="pending",
            credits=0,
            via=RunPath.SDK,
            **dict.fromkeys(("created_at", "started_at", "seen_at", "read_at"), started_at),
        )
        for run_id, started_at in start_times.items()
        if run_id not in stored_ids
    ]
    _attribute_sdk_runs(runs)
    run_storage.save_runs([(None, run) for run in runs])


def _attribute_sdk_runs(runs: Sequence[WorkflowRun]) -> None:
    requests = RequestLog.objects.filter(execution_id__in=[run.pk for run in runs])
    token_ids = {
        run_id: token_id
        for run_id, token_id, status in requests.values_list("execution_id", "token", "status")
        if status == HTTPStatus.ACCEPTED
    }
    for run in runs:
        run.token_id, run.unsettled_at = token_ids.get(run.pk, run.token_id), None


def classify_runs(batch: Sequence[WorkflowRun]) -> None:
    """Set each run's token, local start time and `via`."""
    _attribute_sdk_runs([run for run in batch if run.via == RunPath.SDK])
    batch = [run for run in batch if run.via != RunPath.SDK]
    now = timezone.now()
    token_ids = dict(Token.objects.values_list("nodaro_id", "pk"))
    matched_requests = RequestLog.objects.filter(execution_id__in=[run.pk for run in batch])
    rows = matched_requests.values_list("execution_id", "token", "sent_at")
    requests = {pk: (token_id, sent_at) for pk, token_id, sent_at in rows}
    clock_skew = _estimate_clock_skew(
        [run.created_at - requests[run.pk][1] for run in batch if run.pk in requests]
    )
    gateway = get_gateway_status()
    # A request is always sent before its run is read, regardless of clock skew.
    decidable_until = (gateway.running_count and gateway.complete_until) or now

    pruned_until = now - timedelta(days=settings.KEEP_SUCCESSES_DAYS)
    first_seen = dict(TokenActivity.objects.values_list("token", "first_seen_at"))

    unmatched_runs = []
    for run in batch:
        run.token_id = token_ids.get(run.token_nodaro_id)
        if run.pk in requests:
            token_id, run.started_at = requests[run.pk]
            run.via, run.unsettled_at = _get_run_path(token_id), None
            continue
        if run.via == RunPath.UNDECIDED:
            run.started_at = min(run.created_at - clock_skew, run.seen_at)
        if first_seen.get(run.token_id or 0, now) <= run.started_at < pruned_until:
            run.via, run.unsettled_at = RunPath.GATEWAY, None  # Its request has expired.
        elif run.seen_at <= decidable_until or run.started_at < decidable_until - MAX_OPEN_DURATION:
            unmatched_runs.append(run)
        else:
            run.unsettled_at = run.seen_at
    _match_by_time(sorted(unmatched_runs, key=lambda run: run.started_at), now)


def _match_by_time(unmatched_runs: list[WorkflowRun], now: datetime) -> None:
    """Match runs to requests that are open, got no response, or have no execution id."""
    if not unmatched_runs:
        return
    period = (
        unmatched_runs[0].started_at - CLOCK_SKEW_TOLERANCE,
        unmatched_runs[-1].started_at + CLOCK_SKEW_TOLERANCE,
    )
    unmatched_requests = RequestLog.objects.filter(
        Q(status=None) | Q(status__lt=300) | Q(status__gte=500),
        route=RUN_ROUTE,
        sent_at__range=period,
        counted=True,
        execution_id=None,
    )
    requests = list(unmatched_requests.order_by("sent_at").values_list("sent_at", "token", "pk"))
    matched_ids = set()
    for run in unmatched_runs:
        start_index = bisect_left(
            requests, run.started_at - CLOCK_SKEW_TOLERANCE, key=itemgetter(0)
        )
        end_index = bisect_right(requests, run.started_at + CLOCK_SKEW_TOLERANCE, key=itemgetter(0))
        candidates = {
            pk: token_id
            for _, token_id, pk in requests[start_index:end_index]
            if token_id in (run.token_id, None)
        }
        pk = next((pk for pk in candidates if pk not in matched_ids), None)
        run.via = _get_run_path(candidates[pk]) if pk else RunPath.DIRECT
        run.unsettled_at = (
            run.seen_at if candidates and now - run.started_at < MAX_OPEN_DURATION else None
        )
        if pk:
            matched_ids.add(pk)
            if not run.unsettled_at:  # Prevents matching the request to another run later.
                RequestLog.objects.filter(pk=pk).update(execution_id=run.pk)


def _get_run_path(token_id: int | None) -> RunPath:
    return RunPath.GATEWAY if token_id else RunPath.UNATTRIBUTED


def _estimate_clock_skew(differences: list[timedelta]) -> timedelta:
    """Return and store the median of `differences`, or the stored skew if there are none."""
    if differences:
        RunSyncCheckpoint.objects.update(
            clock_ahead=median(difference.total_seconds() for difference in differences)
        )
    return timedelta(
        seconds=RunSyncCheckpoint.objects.values_list("clock_ahead", flat=True).first() or 0
    )
