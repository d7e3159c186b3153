"""The time from which retention measures age, so that a wrong clock deletes nothing early."""

from datetime import datetime, timedelta

from django.utils import timezone

from dashboard.core import clock
from dashboard.traffic.queries.gateway_status import list_coverage_gaps

MIN_DISCOUNTED_GAP = timedelta(days=1)
GATEWAY_STARTUP_SECONDS = 600


def get_retention_time() -> datetime:
    """Return the current time, less any step forward or long coverage gap of the past day.

    A restart with a wrong clock cannot be distinguished from downtime, so both are discounted.
    """
    now = timezone.now()
    is_starting = clock.read_monotonic() - clock.process_steps.started_at < GATEWAY_STARTUP_SECONDS
    gap_durations = [
        (gap.end or now) - gap.start
        for gap in list_coverage_gaps(since=now - clock.STEP_CONFIRMATION_PERIOD)
        if gap.end or is_starting
    ]
    long_gaps = [duration for duration in gap_durations if duration >= MIN_DISCOUNTED_GAP]
    return now - max([clock.process_steps.get_unconfirmed_advance(), *long_gaps])
