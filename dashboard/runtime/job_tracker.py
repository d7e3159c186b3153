"""Tracks the progress of this process's jobs, and stores it for every replica to read."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import wraps

from django.db import transaction
from django.utils import timezone

from dashboard.core.errors import TokendeckError
from dashboard.core.job_result import JobResult
from dashboard.core.models import JobStatus
from dashboard.nodaro.errors import NodaroError

type Job = Callable[[], object]

JOB_STALL_SECONDS = 300
EXPECTED_ERRORS = (TokendeckError, NodaroError)


class JobTracker:
    """A job is stalled once it has hung, or raised unexpected errors, for `JOB_STALL_SECONDS`."""

    def __init__(self) -> None:
        self._succeeded_at: dict[str, datetime | None] = {}
        self._pending_since: dict[str, float] = {}

    def wrap_job(self, job: Job) -> Job:
        name = job.__name__
        self._succeeded_at[name] = None

        @wraps(job)
        def run_and_track() -> None:
            self._pending_since.setdefault(name, time.monotonic())
            try:
                result = job()
            except EXPECTED_ERRORS:
                self._pending_since.pop(name, None)
                raise
            self._pending_since.pop(name, None)
            if result is not JobResult.INCOMPLETE:
                self._succeeded_at[name] = timezone.now()

        return run_and_track

    def store_job_statuses(self) -> None:
        """Replace the stored statuses. A job that has not succeeded here keeps its stored time."""
        if not self._succeeded_at:
            return
        now, monotonic_now = timezone.now(), time.monotonic()
        with transaction.atomic():
            stored = dict(JobStatus.objects.values_list("name", "last_success_at"))
            if obsolete_names := stored.keys() - self._succeeded_at.keys():
                JobStatus.objects.filter(name__in=obsolete_names).delete()
            statuses = []
            for name, succeeded_at in self._succeeded_at.items():
                pending_seconds = monotonic_now - self._pending_since.get(name, monotonic_now)
                statuses.append(
                    JobStatus(
                        name=name,
                        last_success_at=succeeded_at or stored.get(name),
                        is_stalled=pending_seconds > JOB_STALL_SECONDS,
                        reported_at=now,
                    )
                )
            JobStatus.objects.bulk_create(
                statuses,
                update_conflicts=True,
                unique_fields=["name"],
                update_fields=["last_success_at", "is_stalled", "reported_at"],
            )

    def reset_for_standby(self) -> None:
        """Call this while another replica runs the jobs, so that failover stores no old state."""
        self._succeeded_at.update(dict.fromkeys(self._succeeded_at))
        self._pending_since.update(dict.fromkeys(self._pending_since, time.monotonic()))
