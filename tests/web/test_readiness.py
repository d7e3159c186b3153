"""`/readyz`, its banner and log lines, and the job metrics."""

from contextlib import suppress

import pytest
from django.db import OperationalError

from dashboard.core import lock_timeout
from dashboard.core.leases import LeaseUnavailableError
from dashboard.core.models import JobStatus
from dashboard.runtime import job_tracker
from dashboard.status import readiness
from dashboard.status.job_metrics import collect_job_metrics
from dashboard.tokens.jobs import sync_tokens
from dashboard.traffic.ingest.batches import ingest_pending_batches
from tests.fixtures.database_faults import block_writes

pytestmark = pytest.mark.postgresql


@pytest.fixture
def check_after(readiness_monitor, monotonic_clock, client):
    """Return a function that advances the clock, runs a check and returns the `/readyz` body."""

    def advance_and_check(seconds):
        monotonic_clock.seconds += seconds
        readiness_monitor.check_readiness()
        response = client.get("/readyz", headers={"Host": "192.0.2.7"})
        assert response.status_code == (200 if response.text == "ok\n" else 503)
        return response.text.strip()

    return advance_and_check


def read_job_metrics():
    return {
        sample.labels.get("name", sample.name): sample.value
        for family in collect_job_metrics()
        for sample in family.samples
    }


def test_readyz_fails_before_first_check(readiness_monitor, client):
    assert client.get("/readyz").status_code == 503


def test_readyz_runs_no_query(check_after, client, django_assert_num_queries):
    check_after(0)
    with django_assert_num_queries(0):
        assert client.get("/readyz").status_code == 200


def test_readyz_fails_while_check_hangs(check_after, monotonic_clock, client):
    check_after(0)
    monotonic_clock.seconds += readiness.CHECK_TIMEOUT_SECONDS + 1

    assert client.get("/readyz").text == "database_unavailable\n"


def test_lasting_lock_is_reported_once_and_clears(
    check_after, client_as_support, caplog, monkeypatch
):
    monkeypatch.setattr(lock_timeout, "LOCK_TIMEOUT_MILLISECONDS", 10)
    with block_writes():
        assert [check_after(3) for _ in range(3)] == ["ok", "database_locked", "database_locked"]
        assert "The database is locked" in client_as_support.get("/overview/sources/").text
        assert client_as_support.get("/healthz").status_code == 200

    assert check_after(60) == "ok"
    assert "The database is locked" not in client_as_support.get("/overview/sources/").text
    assert [record.message.partition(":")[0] for record in caplog.records] == [
        "Not ready",
        "Ready again",
    ]


def test_readyz_fails_while_no_replica_reports_jobs(check_after, client_as_support):
    tracker = job_tracker.JobTracker()
    tracker.wrap_job(ingest_pending_batches)
    tracker.store_job_statuses()

    assert [check_after(20) for _ in range(3)] == ["ok", "ok", "jobs_stalled"]
    assert "Background jobs are stalled." in client_as_support.get("/tokens/").text
    tracker.store_job_statuses()
    assert check_after(2) == "ok"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (None, "jobs_stalled"),
        (ValueError(), "jobs_stalled"),
        (OperationalError(), "jobs_stalled"),
        (LeaseUnavailableError(), "ok"),
    ],
)
def test_hung_or_crashing_job_is_stalled(check_after, monkeypatch, caplog, error, expected):
    monkeypatch.setattr(job_tracker, "JOB_STALL_SECONDS", 0)
    tracker = job_tracker.JobTracker()
    errors = [error] if error else []

    def sample_job():
        tracker.store_job_statuses()  # While the job has not returned.
        if errors:
            raise errors.pop()

    run_job = tracker.wrap_job(sample_job)
    with suppress(ValueError, OperationalError, LeaseUnavailableError):
        run_job()
    if error:
        tracker.store_job_statuses()

    assert check_after(2) == expected
    assert ("Not completing: sample_job." in caplog.text) == (expected != "ok")
    run_job()
    tracker.store_job_statuses()
    assert check_after(2) == "ok"


def test_last_success_survives_failover_and_failed_sync(frozen_clock, connected):
    first, second = job_tracker.JobTracker(), job_tracker.JobTracker()
    first.wrap_job(sync_tokens)()
    first.wrap_job(ingest_pending_batches)
    first.store_job_statuses()
    expected = JobStatus.objects.get(name="sync_tokens").last_success_at.timestamp()
    frozen_clock.shift(20)

    connected.faults.return_error("GET", "/v1/api-tokens*")
    second.wrap_job(sync_tokens)()
    second.store_job_statuses()

    assert read_job_metrics() == {"sync_tokens": expected, "tokendeck_ingestion_lag_seconds": 0}
    assert JobStatus.objects.count() == 1


def test_ingestion_lag_is_age_of_oldest_batch(frozen_clock, token, traffic):
    traffic.flush_and_ingest()
    traffic.send_requests(token, times=1)
    traffic.recorder.flush()
    frozen_clock.shift(90)

    assert read_job_metrics()["tokendeck_ingestion_lag_seconds"] == pytest.approx(90, abs=1)
    ingest_pending_batches()
    assert read_job_metrics()["tokendeck_ingestion_lag_seconds"] == 0
