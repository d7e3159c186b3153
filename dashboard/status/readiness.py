"""The web process's readiness. One thread checks it, so a request neither writes nor waits."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from django.db import Error, connection
from django.db.models import TextChoices
from django.utils import translation
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.core.models import JobStatus
from dashboard.core.sqlite_file import is_file_replaced
from dashboard.core.write_probe import probe_write

logger = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 2
CHECK_TIMEOUT_SECONDS = 15
LOCK_GRACE_SECONDS = 2  # A lock that outlasts one probe may only be a large transaction.
JOB_REPORT_TIMEOUT_SECONDS = 30
STOP_TIMEOUT_SECONDS = 2
MIN_FREE_BYTES = 1024 * 1024


class FaultCode(TextChoices):
    DISK_FULL = "disk_full", _("The database’s disk is full.")
    DATABASE_LOCKED = "database_locked", _("The database is locked by another process.")
    DATABASE_MISSING = "database_missing", _("The database file was deleted or replaced.")
    DATABASE_UNAVAILABLE = "database_unavailable", _("The database is not accepting writes.")
    JOBS_STALLED = "jobs_stalled", _("Background jobs are stalled.")


# SQLite's result code names and PostgreSQL's SQLSTATEs.
_DRIVER_FAULT_CODES = {
    "SQLITE_FULL": FaultCode.DISK_FULL,
    "53100": FaultCode.DISK_FULL,
    "SQLITE_BUSY": FaultCode.DATABASE_LOCKED,
    "55P03": FaultCode.DATABASE_LOCKED,
}


@dataclass(frozen=True)
class ReadinessFault:
    code: FaultCode
    job_names: tuple[str, ...] = ()
    """The stalled jobs. Empty if no replica runs any job."""

    @property
    def headline(self) -> str:
        return str(self.code.label)

    @property
    def detail(self) -> str:
        if self.code == FaultCode.DATABASE_MISSING:
            return gettext(
                "New data will be lost. Put the file back, or restore a backup and restart."
            )
        if self.code != FaultCode.JOBS_STALLED:
            return gettext("Changes and sign-ins cannot be recorded, and data is not updating.")
        if self.job_names:
            template = gettext("Not completing: %(jobs)s. See the server log.")
            return template % {"jobs": ", ".join(self.job_names)}
        return gettext("Data is not updating, and alerts and timed steps are not running.")

    def format_for_log(self) -> str:
        with translation.override("en"):
            return f"{self.code}: {self.headline} {self.detail}"


def classify_database_error(error: Exception) -> FaultCode:
    if connection.vendor == "sqlite" and is_file_replaced(_get_database_path()):
        return FaultCode.DATABASE_MISSING
    cause = error.__cause__
    driver_code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    return _DRIVER_FAULT_CODES.get(driver_code or "", FaultCode.DATABASE_UNAVAILABLE)


class ReadinessMonitor:
    """Durations use `clock`, which is monotonic, so a wall clock step causes no fault."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._reset_state()

    def _reset_state(self) -> None:
        self._checked_at: float | None = None
        self._fault: ReadinessFault | None = None
        self._write_failing_since: float | None = None
        self._job_report: datetime | None = None
        self._job_report_seen_at: float | None = None

    @property
    def is_running(self) -> bool:
        return self._checked_at is not None

    @property
    def is_write_failing(self) -> bool:
        """Whether the latest probe failed, in which case optional writes are skipped."""
        return self._write_failing_since is not None

    def get_fault(self) -> ReadinessFault | None:
        checked_at = self._checked_at
        if checked_at is not None and self._clock() - checked_at > CHECK_TIMEOUT_SECONDS:
            return ReadinessFault(FaultCode.DATABASE_UNAVAILABLE)
        return self._fault

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        stop_event = threading.Event()

        def run_checks() -> None:
            while not stop_event.is_set():
                self.check_readiness()
                stop_event.wait(CHECK_INTERVAL_SECONDS)
            connection.close()

        thread = threading.Thread(target=run_checks, name="readiness", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join(STOP_TIMEOUT_SECONDS)
            self._reset_state()

    def check_readiness(self) -> None:
        """Run every check, and log a change of state."""
        cause = ""
        try:
            if not (code := _check_database_file()):
                probe_write()
                self._write_failing_since = None
                fault = self._check_jobs()
        except (Error, OSError) as error:
            code, cause = classify_database_error(error), f" ({str(error).partition('\n')[0]})"
            if connection.vendor != "sqlite":
                connection.close()  # The next check reconnects.
        if code:
            fault = self._record_write_failure(code)
        if fault and fault != self._fault:
            logger.error("Not ready: %s%s", fault.format_for_log(), cause)
        elif self._fault and not fault:
            logger.warning("Ready again: %s has cleared.", self._fault.code)
        self._fault, self._checked_at = fault, self._clock()

    def _record_write_failure(self, code: FaultCode) -> ReadinessFault | None:
        now = self._clock()
        self._job_report_seen_at = None  # Jobs cannot report either.
        if self._write_failing_since is None:
            self._write_failing_since = now
        is_brief = now - self._write_failing_since < LOCK_GRACE_SECONDS
        if code == FaultCode.DATABASE_LOCKED and is_brief:
            return self._fault
        return ReadinessFault(code)

    def _check_jobs(self) -> ReadinessFault | None:
        statuses = list(JobStatus.objects.order_by("name"))
        report = max((status.reported_at for status in statuses), default=None)
        if self._job_report_seen_at is None or report != self._job_report:
            self._job_report, self._job_report_seen_at = report, self._clock()
        if self._clock() - self._job_report_seen_at > JOB_REPORT_TIMEOUT_SECONDS:
            return ReadinessFault(FaultCode.JOBS_STALLED)
        job_names = tuple(status.name for status in statuses if status.is_stalled)
        return ReadinessFault(FaultCode.JOBS_STALLED, job_names) if job_names else None


def _check_database_file() -> FaultCode | None:
    """Find the faults under which SQLite still commits: to an unlinked file, or a reused WAL."""
    if connection.vendor != "sqlite":
        return None
    path = _get_database_path()
    if is_file_replaced(path):
        return FaultCode.DATABASE_MISSING
    return FaultCode.DISK_FULL if shutil.disk_usage(path.parent).free < MIN_FREE_BYTES else None


def _get_database_path() -> Path:
    return Path(connection.settings_dict["NAME"])


monitor = ReadinessMonitor()
