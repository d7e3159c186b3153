"""Alignment of a period with the stored rollups, and the conditions that select them."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta

from django.db.models import Q
from django.utils import timezone

from dashboard.core.periods import HOUR, MINUTE, round_down, round_up
from dashboard.traffic.retention.policy import get_detail_retention_cutoff

QUARTER_HOUR = 15 * MINUTE


def get_finest_step(at: datetime) -> int:
    """Return the shortest step of which rollups are still stored at `at`."""
    return MINUTE if at >= round_up(get_detail_retention_cutoff(), HOUR) else HOUR


def round_to_nearest_hour(at: datetime) -> datetime:
    """Round `at` to a whole UTC hour. Half past rounds down."""
    return round_up(at - timedelta(minutes=30), HOUR)


def align_period(
    since: datetime, until: datetime, *, min_step_seconds: int = MINUTE
) -> tuple[datetime, datetime]:
    """Return the period that rollups of at least `min_step_seconds` can count exactly.

    The period is extended to whole steps, except that a boundary on a quarter hour moves to the
    nearest hour. Local midnight is such a boundary in every zone, so consecutive days never share
    an hourly rollup.
    """

    def align_boundary(at: datetime, extend: Callable[[datetime, int], datetime]) -> datetime:
        step = max(get_finest_step(at), min_step_seconds)
        is_past_hour = round_up(at, HOUR) <= timezone.now()
        if step == HOUR and is_past_hour and at == round_down(at, QUARTER_HOUR):
            return round_to_nearest_hour(at)
        return extend(at, step)

    first, last = align_boundary(since, round_down), align_boundary(until, round_up)
    if first >= last and since < until:
        return round_down(since, HOUR), round_up(until, HOUR)
    return first, last


def build_rollup_condition(
    token_ids: Collection[int], since: datetime, until: datetime, *, minutes_only: bool = False
) -> Q:
    """Select the whole hours of an aligned period, and the minutes at each end."""
    first, last = round_up(since, HOUR), round_down(until, HOUR)
    spans = [(MINUTE, since, first), (HOUR, first, last), (MINUTE, last, until)]
    if minutes_only or first > last:
        spans = [(MINUTE, since, until)]
    # Repeating the tokens in each alternative lets SQLite use the unique index for it.
    conditions = [
        Q(step=step, token_id__in=token_ids, start__gte=start, start__lt=end)
        for step, start, end in spans
        if start < end
    ]
    return Q(*conditions, _connector=Q.OR) if conditions else Q(pk__in=[])


def build_aligned_condition(
    token_ids: Collection[int], since: datetime, until: datetime | None = None
) -> Q:
    """Align the period and select it. `until` defaults to the end of the current hour."""
    until = until or round_down(timezone.now(), HOUR) + timedelta(hours=1)
    return build_rollup_condition(token_ids, *align_period(since, until))
