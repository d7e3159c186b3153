import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import OperationalError, connection, transaction
from django.db.models import Sum
from django.utils import timezone

from dashboard.audit.actors import Actor
from dashboard.traffic import recorder
from dashboard.traffic.ingest.batches import ingest_pending_batches
from dashboard.traffic.models import GatewayInstance, RecordBatch, RequestLog, UsageRollup
from dashboard.traffic.queries.gateway_status import (
    CoverageGapKind,
    get_gateway_status,
    list_coverage_gaps,
)
from dashboard.traffic.retention.policy import delete_expired_ingest_state
from dashboard.tuning.services import set_limit
from tests.fixtures.traffic import FakeGatewayTraffic
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql


@contextmanager
def simulate_database_outage():
    def raise_database_error(*_):
        raise OperationalError("the database is down")

    with connection.execute_wrapper(raise_database_error):
        yield


def list_past_hour_gaps():
    return list_coverage_gaps(since=timezone.now() - timedelta(hours=1))


def test_close_flushes_all_records(traffic, checkout):
    traffic.recorder.start_writer()
    traffic.send_requests(checkout, times=200)
    traffic.recorder.close()
    ingest_pending_batches()
    assert RequestLog.objects.count() == 200
    assert GatewayInstance.objects.get().stopped


def test_writer_flushes_records_and_queued_counts(traffic, checkout):
    traffic.recorder.queued_counts = {"credential": 3}
    traffic.recorder.start_writer()
    traffic.send_requests(checkout)
    wait_until(RecordBatch.objects.exists)
    assert get_gateway_status().queued_counts == {"credential": 3}
    traffic.recorder.close()


def test_recorder_loses_nothing_during_database_outage(clock, traffic, checkout):
    with simulate_database_outage():
        for _ in range(120):
            traffic.send_requests(checkout, times=100, method="GET", route="/v1/me", status=200)
            assert not traffic.recorder.flush()
            clock.shift(1)
    traffic.flush_and_ingest()
    assert RequestLog.objects.count() == 12_000
    assert list_past_hour_gaps() == []


def test_buffer_overflow_is_reported_as_gap(checkout):
    traffic = FakeGatewayTraffic(buffer_size=10)
    with simulate_database_outage():
        for _ in range(3):
            traffic.send_requests(checkout, times=8)
            traffic.recorder.flush()
    traffic.flush_and_ingest()
    traffic.send_requests(checkout, times=10)
    traffic.flush_and_ingest()
    assert RequestLog.objects.count() == 20
    assert [(gap.kind, gap.lost_count) for gap in list_past_hour_gaps()] == [
        (CoverageGapKind.LOST, 14)
    ]


def test_flush_is_idempotent_after_lost_commit_response(traffic, checkout):
    def lose_response():
        raise OperationalError("the connection broke")

    def fail_after_commit(execute, *query):
        if connection.in_atomic_block:
            transaction.on_commit(lose_response)
        return execute(*query)

    traffic.send_requests(checkout, times=5)
    with connection.execute_wrapper(fail_after_commit):
        assert not traffic.recorder.flush()
    assert RecordBatch.objects.count() == 1
    traffic.flush_and_ingest()
    assert RequestLog.objects.count() == 5


def test_recording_does_not_block_on_locked_database(traffic, checkout):
    traffic.flush_and_ingest()
    with transaction.atomic():
        # Locks the file on SQLite, and the row on PostgreSQL.
        GatewayInstance.objects.update(batches=0)
        traffic.recorder.start_writer()
        traffic.send_requests(checkout, times=500)
    traffic.recorder.close()
    ingest_pending_batches()
    assert RequestLog.objects.count() == 500


def test_concurrent_recording_ingestion_cleanup_and_edits_lose_nothing(token):
    gateways, done = [FakeGatewayTraffic(), FakeGatewayTraffic()], threading.Event()

    def record_traffic(traffic):
        for _ in range(15):
            open_record = traffic.open_request(token)
            traffic.send_requests(token, times=19)
            assert traffic.recorder.flush()
            traffic.complete_request(open_record)
        assert traffic.recorder.flush()

    def repeat_job(job):
        while not done.wait(0.01):
            job()

    def change_limits():
        for limit in range(31, 36):
            set_limit(
                token=token, limit=limit, expected_limit=limit - 1, actor=Actor.from_os_user()
            )

    def run_and_close_connection(function, *arguments):
        try:
            function(*arguments)
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        job_futures = [
            pool.submit(run_and_close_connection, repeat_job, job)
            for job in (ingest_pending_batches, ingest_pending_batches, delete_expired_ingest_state)
        ]
        writer_futures = [
            pool.submit(run_and_close_connection, record_traffic, traffic) for traffic in gateways
        ]
        writer_futures.append(pool.submit(run_and_close_connection, change_limits))
        try:
            for future in writer_futures:
                future.result()
        finally:
            done.set()
        for future in job_futures:
            future.result()
    ingest_pending_batches()

    assert (
        RequestLog.objects.filter(token=token, status=202).count()
        == RequestLog.objects.count()
        == 600
    )
    assert UsageRollup.objects.filter(step=60).aggregate(n=Sum("accepted")) == {"n": 600}
    assert token.windows.get().opened_at == time.time()


@pytest.mark.parametrize("buffer_size", [2, 100])
def test_close_logs_count_of_lost_records(traffic, checkout, caplog, monkeypatch, buffer_size):
    monkeypatch.setattr(recorder, "CLOSE_TIMEOUT_SECONDS", 0.2)
    traffic.recorder = recorder.RequestRecorder(buffer_size=buffer_size)
    assert traffic.recorder.flush()
    traffic.send_requests(checkout, times=7)

    with transaction.atomic():  # Blocks the final flush.
        GatewayInstance.objects.update(batches=0)
        traffic.recorder.close()

    assert caplog.messages == [
        "Request records lost at shutdown, as the database is unavailable: 7"
    ]
    wait_until(GatewayInstance.objects.filter(stopped=True).exists)
