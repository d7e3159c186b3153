"""Storage of runs, with the resulting updates to rollups and windows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from datetime import timedelta
from operator import attrgetter

from django.utils import timezone

from dashboard.core import bulk_sql
from dashboard.nodaro.executions import FAILED_STATUSES
from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.ingest import windows
from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.models import CauseRollup, RunPath, UsageRollup, WorkflowRollup, WorkflowRun
from dashboard.traffic.models.rollups import BACKFILL_CLIENT

WINDOW_RECOMPUTE_MAX_AGE = timedelta(minutes=30)
"""Older runs do not change the windows, because the surrounding attempts may have expired."""

_COLUMNS = tuple(field.attname for field in WorkflowRun._meta.fields)
_get_column_values = attrgetter(*_COLUMNS)
_get_window_inputs = attrgetter("token_id", "via", "started_at")

type RunUpdate = tuple[WorkflowRun | None, WorkflowRun]
"""The stored run (None if it is new) and its updated copy."""


def prepare_run_updates(runs: Iterable[WorkflowRun]) -> list[tuple[WorkflowRun, WorkflowRun]]:
    return [(run, copy(run)) for run in runs]


def save_runs(updates: Sequence[RunUpdate]) -> None:
    """Save the changed runs and update rollups and windows. Requires `acquire_ingest_lock()`."""
    updates = [
        (old, new)
        for old, new in updates
        if old is None or _get_column_values(old) != _get_column_values(new)
    ]
    merge_rules = dict.fromkeys(_COLUMNS[1:], bulk_sql.MERGE_REPLACE)
    bulk_sql.upsert_rows(
        WorkflowRun, ["id"], merge_rules, (_get_column_values(new) for _, new in updates)
    )

    accumulator = RollupAccumulator()
    changed_times: dict[int, list[float]] = defaultdict(list)
    for old, new in updates:
        affects_windows = old is None or _get_window_inputs(old) != _get_window_inputs(new)
        for run, sign in ((old, -1), (new, 1)):
            if run:
                _accumulate_run(accumulator, run, sign)
                if (
                    affects_windows
                    and run.token_id
                    and run.via in (RunPath.DIRECT, RunPath.UNATTRIBUTED)
                ):
                    changed_times[run.token_id].append(run.started_at.timestamp())
    accumulator.save_rollups()

    cutoff = (timezone.now() - WINDOW_RECOMPUTE_MAX_AGE).timestamp()
    windows.recompute_windows(
        {pk: max(min(times), cutoff) for pk, times in changed_times.items() if max(times) > cutoff}
    )
    for token_id, times in changed_times.items():
        windows.recompute_peaks(token_id, since=min(times), until=max(times))


def _accumulate_run(accumulator: RollupAccumulator, run: WorkflowRun, sign: int) -> None:
    timestamp = run.started_at.timestamp()
    if run.finished_at:
        _accumulate_result(accumulator, run, run.finished_at.timestamp(), sign)
    if run.via != RunPath.SDK:
        accumulator.add_totals(
            UsageRollup,
            run.token_id,
            (timestamp, timestamp),
            runs=sign,
            extra_runs=sign * (run.via in (RunPath.DIRECT, RunPath.UNATTRIBUTED)),
            direct_runs=sign * (run.via == RunPath.DIRECT),
        )
    elif not run.workflow_id:  # Known only once run history has returned the row.
        return
    accumulator.add_totals(
        WorkflowRollup,
        run.token_id,
        (timestamp, timestamp),
        run.workflow_id,
        runs=sign,
        failures=sign * (run.status in FAILED_STATUSES),
        credits=sign * run.credits,
    )


def _accumulate_result(
    accumulator: RollupAccumulator, run: WorkflowRun, timestamp: float, sign: int
) -> None:
    accumulator.add_run_result(
        run.token_id, timestamp, is_failed=bool(run.failure_reason), sign=sign
    )
    if run.failure_reason:
        client = BACKFILL_CLIENT if run.is_backfilled else ""
        keys = (FailureCause.RUN_FAILED, "", run.failure_reason, "", client)
        accumulator.add_totals(CauseRollup, run.token_id, (timestamp, timestamp), *keys, count=sign)
