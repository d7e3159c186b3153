"""Time comparisons and measurements that tolerate a step of the wall clock.

A suspend stops the monotonic clock, so it is detected as a step forward.
"""

import socket
import threading
import time
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

from django.db.models import Q
from django.utils import timezone

FUTURE_TOLERANCE = timedelta(seconds=5)
"""A stored time further in the future than this was written before a step back."""
MIN_STEP_SECONDS = 2
MAX_READ_SECONDS = 0.1
STEP_CONFIRMATION_PERIOD = timedelta(days=1)
"""How long a step forward is treated as a possible error."""
BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")

_monotonic_source = time.monotonic


def read_monotonic() -> float:
    """Return monotonic seconds from a source that tests can replace without affecting asyncio."""
    return _monotonic_source()


def read_clock_offset() -> float:
    """Return wall-clock minus monotonic seconds, which changes only with a step."""
    while True:
        before, now, after = read_monotonic(), time.time(), read_monotonic()
        if abs(after - before) < MAX_READ_SECONDS:  # Otherwise the thread was preempted.
            return now - after


@cache
def get_monotonic_clock_id() -> str:
    """Return an id shared by the processes whose monotonic times are comparable."""
    try:
        return BOOT_ID_PATH.read_text().strip()
    except OSError:
        return socket.gethostname()


def get_future_cutoff() -> datetime:
    return timezone.now() + FUTURE_TOLERANCE


def is_recent(at: datetime | None, period: timedelta) -> bool:
    """Return whether `at` is less than `period` ago. A future time counts as expired."""
    return at is not None and -FUTURE_TOLERANCE <= timezone.now() - at < period


def build_recent_filter(field: str, period: timedelta) -> Q:
    """Return `is_recent` as a condition on `field`."""
    return Q(**{f"{field}__gt": timezone.now() - period, f"{field}__lte": get_future_cutoff()})


def is_pending(deadline: datetime | None, *, max_delay: timedelta) -> bool:
    """Return whether `deadline` is ahead. One more than `max_delay` ahead counts as expired."""
    return deadline is not None and is_recent(deadline - max_delay, max_delay)


def build_due_filter(field: str, *, max_delay: timedelta) -> Q:
    """Return the condition that `field` is set and not `is_pending`."""
    return Q(**{f"{field}__lte": timezone.now()}) | Q(
        **{f"{field}__gt": get_future_cutoff() + max_delay}
    )


class StepDetector:
    """Detects steps of the wall clock. It is not thread-safe."""

    def __init__(self) -> None:
        self._offset = read_clock_offset()

    def poll_step(self) -> float:
        """Return the signed seconds that the clock stepped since the last call, or 0."""
        previous_offset, self._offset = self._offset, read_clock_offset()
        step_seconds = self._offset - previous_offset
        return step_seconds if abs(step_seconds) >= MIN_STEP_SECONDS else 0


class StepHistory:
    """The steps that one process has detected within `STEP_CONFIRMATION_PERIOD`."""

    def __init__(self) -> None:
        self.started_at = read_monotonic()
        self._detector = StepDetector()
        self._steps: list[tuple[float, float]] = []  # Monotonic detection time and step seconds.
        self._lock = threading.Lock()

    def get_unconfirmed_advance(self) -> timedelta:
        """Return how far these steps have moved the clock forward in total, or 0."""
        with self._lock:
            now = read_monotonic()
            if step_seconds := self._detector.poll_step():
                self._steps.append((now, step_seconds))
            cutoff = now - STEP_CONFIRMATION_PERIOD.total_seconds()
            self._steps = [(at, seconds) for at, seconds in self._steps if at > cutoff]
            return timedelta(seconds=max(sum(seconds for _, seconds in self._steps), 0))


process_steps = StepHistory()
