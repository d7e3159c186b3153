"""Adjustment of ingestion's working state after a step back. The log and totals are unchanged."""

from datetime import datetime, timedelta

from django.db.models import F

from dashboard.core.clock import FUTURE_TOLERANCE, MIN_STEP_SECONDS
from dashboard.core.periods import from_epoch, round_down
from dashboard.core.signals import clock_stepped_back
from dashboard.nodaro.window import MAX_WINDOW_SPAN_SECONDS
from dashboard.tokens.models import LimitChange
from dashboard.traffic.ingest.windows import recompute_windows
from dashboard.traffic.models import (
    GatewayInstance,
    HealthRollup,
    RunSyncCheckpoint,
    StoredAttempt,
    StoredWindow,
    TokenActivity,
)
from dashboard.traffic.models.rollups import HEALTH_STEP_SECONDS


def apply_interruption(earlier: GatewayInstance) -> None:
    """Process the end of `earlier`. Call it between the batches from before and after that."""
    is_duplicate = _is_duplicate(earlier)
    GatewayInstance.objects.filter(pk=earlier.pk).update(batches=0)
    if earlier.skipped_seconds >= 0 or is_duplicate:
        return
    at, step = earlier.seen_at, timedelta(seconds=-earlier.skipped_seconds)
    for field in ("first_seen_at", "seen_at", "accepted_at", "rate_limited_at"):
        TokenActivity.objects.filter(**{f"{field}__gt": at}).update(**{field: at})
    RunSyncCheckpoint.objects.filter(failing_since__gt=at).update(failing_since=at)
    LimitChange.objects.filter(at__gt=at).update(at=at)  # So that the current limit applies.
    clock_stepped_back.send(GatewayInstance, step=step)
    _shift_health_rollups(at, step)
    _shift_attempts(at, step)


def _is_duplicate(earlier: GatewayInstance) -> bool:
    """Return whether another gateway's report of the same step has been applied."""
    seconds, at = earlier.skipped_seconds, earlier.seen_at
    return GatewayInstance.objects.filter(
        skipped_seconds__range=(seconds - MIN_STEP_SECONDS / 2, seconds + MIN_STEP_SECONDS / 2),
        seen_at__gt=at - FUTURE_TOLERANCE,
        seen_at__lte=at + FUTURE_TOLERANCE,
        batches=0,
    ).exists()


def _shift_health_rollups(at: datetime, step: timedelta) -> None:
    rows = HealthRollup.objects.filter(step=HEALTH_STEP_SECONDS)
    shift = round_down(at + step, HEALTH_STEP_SECONDS) - round_down(at, HEALTH_STEP_SECONDS)
    # Oldest first, so that no update conflicts with the unique key of a row not yet shifted.
    for start in sorted(set(rows.values_list("start", flat=True))):
        rows.filter(start=start).update(start=start - shift)


def _shift_attempts(at: datetime, step: timedelta) -> None:
    """Move the attempts to the new clock, and recompute the windows that are open on it."""
    seconds, since = step.total_seconds(), at.timestamp() - MAX_WINDOW_SPAN_SECONDS
    StoredAttempt.objects.update(
        sent_at=F("sent_at") - seconds, responded_at=F("responded_at") - seconds
    )
    active = TokenActivity.objects.filter(seen_at__gt=from_epoch(since))
    StoredWindow.objects.filter(ends_at__gt=since).delete()
    recompute_windows(dict.fromkeys(active.values_list("token", flat=True), since))
