"""Durations in seconds, and rounding to rollup periods."""

import math
from datetime import UTC, datetime, timedelta

from django.utils import timezone

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def from_epoch(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def round_down(at: datetime, step_seconds: int) -> datetime:
    return from_epoch(at.timestamp() // step_seconds * step_seconds)


def round_up(at: datetime, step_seconds: int) -> datetime:
    return from_epoch(math.ceil(at.timestamp() / step_seconds) * step_seconds)


def get_past_hour_start() -> datetime:
    """Return the start of "the past hour": 60 whole minutes plus the current one."""
    return round_down(timezone.now() - timedelta(hours=1), MINUTE)
