"""Detection of clock steps, suspends and process pauses, which interrupt a gateway's coverage.

The period before an interruption is stored as a stopped `GatewayInstance` of its own. The running
instance keeps its id, to which its open requests refer, and gets a new start time.
"""

import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from dashboard.core.clock import StepDetector, get_future_cutoff
from dashboard.traffic.models import GatewayInstance

MIN_PAUSE_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Interruption:
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    resumed_at: datetime
    skipped_seconds: float
    """Negative for a step back."""

    def split_instance(self, gateway: GatewayInstance) -> GatewayInstance:
        """Store and return the period before the interruption. The caller saves `gateway`."""
        ended_at = self.resumed_at - timedelta(seconds=max(self.skipped_seconds, 0))
        if self.skipped_seconds < 0:
            _truncate_future_periods(ended_at)
        earlier = GatewayInstance.objects.create(
            id=self.id,
            started_at=min(gateway.started_at, ended_at),
            seen_at=ended_at,
            stopped=True,
            batches=1,  # Its marker batch. Ingestion resets this.
            skipped_seconds=self.skipped_seconds,
        )
        gateway.started_at = self.resumed_at
        return earlier


def find_step_since_shutdown() -> Interruption | None:
    """Return a step back that occurred while no gateway ran. Its size is a lower bound."""
    future = _filter_stopped_periods().filter(seen_at__gt=get_future_cutoff())
    if latest := future.order_by("-seen_at").first():
        now = timezone.now()
        return Interruption(resumed_at=now, skipped_seconds=(now - latest.seen_at).total_seconds())
    return None


def _filter_stopped_periods() -> QuerySet[GatewayInstance]:
    return GatewayInstance.objects.filter(stopped=True, skipped_seconds__gte=0)


def _truncate_future_periods(at: datetime) -> None:
    """End at `at` the stored periods and skips that a step back has put in the future."""
    periods = _filter_stopped_periods()
    periods.filter(started_at__gt=at).update(started_at=at)
    periods.filter(seen_at__gt=at).update(seen_at=at)
    for period in periods.filter(skipped_seconds__gt=0):
        if (max_seconds := (at - period.seen_at).total_seconds()) < period.skipped_seconds:
            periods.filter(pk=period.pk).update(skipped_seconds=max_seconds)


class InterruptionDetector:
    def __init__(self) -> None:
        self._steps = StepDetector()
        self._pauses: deque[Interruption] = deque()
        self._ticked_at: float | None = None

    def record_tick(self) -> None:
        """Detect a pause of the process. Call it from the event loop, which never blocks."""
        previous_tick, self._ticked_at = self._ticked_at, time.monotonic()
        if previous_tick and (seconds := self._ticked_at - previous_tick) >= MIN_PAUSE_SECONDS:
            self._pauses.append(Interruption(resumed_at=timezone.now(), skipped_seconds=seconds))

    def poll_interruptions(self) -> list[Interruption]:
        """Return the interruptions since the last call."""
        found = [self._pauses.popleft() for _ in range(len(self._pauses))]
        if step_seconds := self._steps.poll_step():
            found.append(Interruption(resumed_at=timezone.now(), skipped_seconds=step_seconds))
        return found
