"""The scheduler of background jobs. They run in the web process that holds the jobs lease."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from importlib import import_module

from django.apps import apps
from django.db import Error, close_old_connections, connection
from django.utils.module_loading import module_has_submodule

from dashboard.account.models import Connection
from dashboard.core import leases
from dashboard.core.errors import TokendeckError
from dashboard.runtime.erasure import erase_in_batches
from dashboard.runtime.job_tracker import EXPECTED_ERRORS, Job, JobTracker

logger = logging.getLogger(__name__)

LEASE_NAME = "jobs"
LEASE_TTL_SECONDS = 6
RENEW_INTERVAL_SECONDS = 1
STANDBY_POLL_SECONDS = 0.2
STOP_TIMEOUT_SECONDS = 5
ERASURE_POLL_SECONDS = 1
STATUS_INTERVAL_SECONDS = 5
MAX_RETRY_INTERVAL_SECONDS = 30


def discover_jobs() -> dict[Job, float]:
    """Merge the `SCHEDULE` of every app's `jobs` module: job function to interval in seconds."""
    jobs: dict[Job, float] = {}
    for app in apps.get_app_configs():
        if app.name.startswith("dashboard.") and module_has_submodule(app.module, "jobs"):
            jobs |= import_module(f"{app.name}.jobs").SCHEDULE
    return jobs


class JobGate:
    """A readers-writer lock for jobs. They run concurrently, and are skipped while paused."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._running_count = 0
        self._is_paused = False

    def wrap_job(self, job: Job) -> Job:
        @wraps(job)
        def run_unless_paused() -> None:
            with self._condition:
                if self._is_paused:
                    return
                self._running_count += 1
            try:
                job()
            finally:
                with self._condition:
                    self._running_count -= 1
                    self._condition.notify_all()

        return run_unless_paused

    @contextmanager
    def pause_jobs(self) -> Iterator[None]:
        """Wait for running jobs to return, and start none until the block ends."""
        with self._condition:
            self._is_paused = True
            self._condition.wait_for(lambda: not self._running_count)
        try:
            yield
        finally:
            self._is_paused = False


class JobScheduler:
    """A scheduler with one thread per job, so that a slow Nodaro call delays no other job."""

    def __init__(self, jobs: dict[Job, float]) -> None:
        self._jobs = jobs
        self._lease = leases.LeaseHandle(LEASE_NAME, leases.generate_holder_id(), LEASE_TTL_SECONDS)
        self._lease_deadline = 0.0
        self._stop_event = threading.Event()
        self._gate = JobGate()
        self._tracker = JobTracker()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        threads = [
            self._start_thread(self._renew_lease, RENEW_INTERVAL_SECONDS, is_ready=lambda: True),
            self._start_thread(self._run_pending_erasure, ERASURE_POLL_SECONDS, self._holds_lease),
        ]
        enforce_lease = leases.enforce_lease(self._lease)
        for job, interval in self._jobs.items():
            wrapped_job = self._gate.wrap_job(self._tracker.wrap_job(enforce_lease(job)))
            threads.append(self._start_thread(wrapped_job, interval, self._holds_lease))
        store_statuses = self._tracker.store_job_statuses
        threads.append(
            self._start_thread(store_statuses, STATUS_INTERVAL_SECONDS, self._holds_lease)
        )
        try:
            yield
        finally:
            self._stop_event.set()
            deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
            for thread in threads:
                thread.join(deadline - time.monotonic())
            with suppress(Error):  # If the database is unreachable, the lease expires.
                leases.release_lease(LEASE_NAME, holder=self._lease.holder)

    def _renew_lease(self) -> None:
        requested_at = time.monotonic()
        if self._lease.try_acquire():
            self._lease_deadline = requested_at + LEASE_TTL_SECONDS - RENEW_INTERVAL_SECONDS
        else:
            self._tracker.reset_for_standby()

    def _run_pending_erasure(self) -> None:
        """Erase with jobs paused, because a running job could write erased data back."""
        if Connection.get_current().is_erasing:
            with self._gate.pause_jobs():
                for _batch in erase_in_batches():
                    if self._stop_event.is_set() or not self._holds_lease():
                        return

    def _holds_lease(self) -> bool:
        return time.monotonic() < self._lease_deadline

    def _start_thread(
        self, job: Job, interval_seconds: float, is_ready: Callable[[], bool]
    ) -> threading.Thread:
        thread = threading.Thread(
            target=self._run_job_loop,
            args=(job, interval_seconds, is_ready),
            name=job.__name__,
            daemon=True,
        )
        thread.start()
        return thread

    def _run_job_loop(
        self, job: Job, interval_seconds: float, is_ready: Callable[[], bool]
    ) -> None:
        is_failing = False
        while not self._stop_event.is_set():
            if not is_ready():
                self._stop_event.wait(STANDBY_POLL_SECONDS)
                continue
            delay_seconds = interval_seconds
            try:
                job()
            except Exception as error:
                if not isinstance(error, EXPECTED_ERRORS):
                    delay_seconds = min(interval_seconds, MAX_RETRY_INTERVAL_SECONDS)
                if not is_failing:  # Log only the first of consecutive failures.
                    is_expected = isinstance(error, TokendeckError | Error)
                    logger.error("%s failed: %s", job.__name__, error, exc_info=not is_expected)
                is_failing = True
            else:
                is_failing = False
            close_old_connections()
            self._stop_event.wait(delay_seconds)
        connection.close()
