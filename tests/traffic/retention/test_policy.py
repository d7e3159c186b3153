"""Retention by age and by size cap."""

import threading
import uuid
from datetime import timedelta

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from dashboard.audit.models import AuditEntry
from dashboard.runtime.scheduler import discover_jobs
from dashboard.traffic.ingest import run_storage
from dashboard.traffic.ingest.lock import acquire_ingest_lock
from dashboard.traffic.models import (
    GatewayInstance,
    HealthRollup,
    RecordLoss,
    RequestLog,
    RunPath,
    RunSyncCheckpoint,
    UsageRollup,
    WorkflowRun,
)
from dashboard.traffic.retention import database_size, deletion, policy
from dashboard.traffic.retention.policy import enforce_retention
from dashboard.tuning.services import set_limit

DAY = 86400

# Tables that need no rule in `build_retention_rules`.
EXEMPT_TABLES_BY_REASON = {
    "Never expires, and grows only with users' changes": """
        audit_entry  rotation_rotation  tokens_limitchange  tokens_creation
    """,
    "At most a row for each token, workflow, user or organization": """
        tokens_token  tokens_credential  tokens_workflow  traffic_activity  tuning_smoothing
        tuning_replay  tuning_temporaryraise  incidents_destination  incidents_condition
        people_user  people_link  invites_organization
    """,
    "A fixed number of rows": """
        connection_connection  invites_membership  people_policy  storage_fingerprintkey
        storage_lease  storage_jobstatus  traffic_history  traffic_turn  incidents_rules
    """,
    "The feature's own job deletes expired rows": """
        traffic_attempt  traffic_batch  traffic_stranger  invites_invitation  habits_finding
        incidents_incident  incidents_note  incidents_alert  incidents_delivery
        people_formsubmission  tokens_unconfirmedchange  tuning_replayedlimit
    """,
}


def get_models_with_rules():
    return {part.model for rule in policy.build_retention_rules() for part in rule.partitions}


def add_run(token, days_ago):
    timestamp = timezone.now() - timedelta(days=days_ago)
    times = dict.fromkeys(["created_at", "started_at", "seen_at"], timestamp)
    run = WorkflowRun(
        id=str(days_ago), token=token, workflow_id="w", credits=1, via=RunPath.DIRECT, **times
    )
    with acquire_ingest_lock():
        run_storage.save_runs([(None, run)])


def insert_requests(count, *, days_ago, token=None, status):
    start = timezone.now() - timedelta(days=days_ago)
    row = {"token": token, "status": status, "route": "/v1/me", "client": "x" * 64}
    RequestLog.objects.bulk_create(
        RequestLog(sent_at=start + timedelta(seconds=index), **row) for index in range(count)
    )


@pytest.fixture
def populated_tables(traffic, checkout):
    traffic.send_requests(checkout)
    traffic.send_rate_limited(checkout)
    traffic.flush_and_ingest()
    add_run(checkout, 0)
    RecordLoss.objects.create(
        id=uuid.uuid4(), started_at=timezone.now(), ended_at=timezone.now(), count=1
    )


@pytest.mark.usefixtures("populated_tables")
def test_every_table_has_retention_rule_or_exemption():
    project_models = [
        model for model in apps.get_models() if model.__module__.startswith("dashboard.")
    ]
    exempt_tables = " ".join(EXEMPT_TABLES_BY_REASON.values()).split()

    assert {model._meta.db_table for model in set(project_models) - get_models_with_rules()} == set(
        exempt_tables
    )
    assert enforce_retention in discover_jobs()


@pytest.mark.usefixtures("populated_tables")
@pytest.mark.postgresql
def test_retention_eventually_empties_event_tables_but_keeps_audit_log(clock, actor):
    AuditEntry.objects.create(action="token.limit")
    tables = get_models_with_rules()
    enforce_retention()
    assert all(model.objects.exists() for model in tables)

    clock.shift(398 * DAY)
    enforce_retention()

    assert [model for model in tables if model.objects.exists()] == []
    assert AuditEntry.objects.filter(action="token.limit").exists()


@pytest.mark.postgresql
def test_retention_expires_successes_then_minute_rollups_then_failures(traffic, checkout, clock):
    for status in (200, 202, 304, 404, 429, 500, None):
        traffic.send_requests(checkout, status=status)
    traffic.flush_and_ingest()

    def advance_and_list_remaining(days):
        clock.shift(days * DAY)
        enforce_retention()
        steps = UsageRollup.objects.values_list("step", flat=True)
        return set(RequestLog.objects.values_list("status", flat=True)), set(steps)

    assert advance_and_list_remaining(6.9) == ({200, 202, 304, 404, 429, 500, None}, {60, 3600})
    assert advance_and_list_remaining(0.2) == ({404, 429, 500, None}, {60, 3600})
    assert advance_and_list_remaining(82.8) == ({404, 429, 500, None}, {3600})
    assert advance_and_list_remaining(0.2) == (set(), {3600})


@pytest.mark.postgresql
def test_retention_keeps_truncated_response_as_long_as_failures(traffic, checkout, clock):
    traffic.send_requests(checkout, status=200)
    traffic.send_requests(checkout, status=200, cause="truncated_response")
    traffic.flush_and_ingest()

    for days, expected_causes in [(8, ["truncated_response"]), (83, [])]:
        clock.shift(days * DAY)
        enforce_retention()
        assert list(RequestLog.objects.values_list("cause", flat=True)) == expected_causes


@pytest.mark.postgresql
def test_retention_expires_health_rollups_after_ten_minutes(traffic, checkout, clock):
    for _ in range(2):
        traffic.send_requests(checkout)
        traffic.flush_and_ingest()
        clock.shift(360)
    enforce_retention()
    assert HealthRollup.objects.count() == 1


@pytest.mark.postgresql
def test_small_batches_delete_all_expired_rows(checkout, monkeypatch):
    monkeypatch.setattr(deletion, "DELETE_BATCH_SIZE", 4)
    expired_at = timezone.now() - timedelta(days=8)
    RequestLog.objects.bulk_create(RequestLog(sent_at=expired_at, status=200) for _ in range(10))
    for count, days_ago, status in [(9, 8, 202), (3, 9, 204), (5, 7.5, 200), (6, 6, 202)]:
        insert_requests(count, days_ago=days_ago, token=checkout, status=status)

    enforce_retention()

    assert list(RequestLog.objects.values_list("status", flat=True)) == [202] * 6


@pytest.mark.postgresql
def test_retention_keeps_polled_runs_and_gateways_with_batches(traffic, checkout, clock):
    for days_ago in (0, 1):
        add_run(checkout, days_ago)
    RunSyncCheckpoint.objects.create(started_at=timezone.now(), newest_at=timezone.now())
    traffic.send_requests(checkout)
    traffic.recorder.flush()
    clock.shift(400 * DAY)

    enforce_retention()

    # Run "0" is within the poll overlap.
    assert [run.pk for run in WorkflowRun.objects.all()] == ["0"]
    assert GatewayInstance.objects.get().batches == 1


@pytest.mark.postgresql
def test_size_cap_deletes_unattributed_errors_then_oldest_successes(checkout, settings):
    insert_requests(1000, days_ago=6, token=checkout, status=404)
    insert_requests(1500, days_ago=5, token=checkout, status=202)
    insert_requests(1500, days_ago=4, token=checkout, status=200)
    insert_requests(1000, days_ago=2, status=401)
    insert_requests(1000, days_ago=1, status=404)
    unattributed_errors = RequestLog.objects.filter(token=None)

    def apply_size_cap(*, excess_bytes):
        settings.MAX_SIZE_MB = (database_size.compute_excess_bytes(0) - excess_bytes) / 2**20
        for _ in range(3):  # PostgreSQL's files do not shrink between passes.
            enforce_retention()
        assert database_size.compute_excess_bytes(settings.MAX_SIZE_MB * 2**20) == 0
        return [
            RequestLog.objects.filter(token=checkout, status=status).count()
            for status in (404, 202, 200)
        ]

    assert apply_size_cap(excess_bytes=100_000) == [1000, 1500, 1500]
    assert 0 < unattributed_errors.count() < 2000

    failures, older, newer = apply_size_cap(excess_bytes=800_000)
    assert (unattributed_errors.count(), failures, newer) == (0, 1000, 1500)
    assert older < 1500


@pytest.mark.postgresql
def test_unreachable_size_cap_keeps_recent_requests_and_warns(checkout, settings, caplog):
    settings.MAX_SIZE_MB = 0
    insert_requests(3, days_ago=1, token=checkout, status=429)
    insert_requests(2, days_ago=0, token=checkout, status=200)

    enforce_retention()

    assert RequestLog.objects.count() == 2
    assert "TOKENDECK_MAX_SIZE_MB" in caplog.text


@pytest.mark.postgresql
def test_retention_runs_concurrently_with_recording_and_edits(traffic, token, actor, monkeypatch):
    monkeypatch.setattr(deletion, "DELETE_BATCH_SIZE", 50)
    insert_requests(500, days_ago=8, token=token, status=200)
    retention_thread = threading.Thread(target=lambda: (enforce_retention(), connection.close()))

    retention_thread.start()
    sent_count = 0
    while retention_thread.is_alive():
        sent_count += 1
        traffic.send_requests(token)
        traffic.flush_and_ingest()
        set_limit(token=token, limit=31 + sent_count % 2, actor=actor)

    assert RequestLog.objects.count() == sent_count > 0


def test_retention_shrinks_sqlite_file(install):
    install.execute_sql("""
        WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 3000)
        INSERT INTO traffic_request (sent_at, status, credential, prefix, method, route, path,
            address, client, counted, waited_ms, code, organization_id, long_running,
            not_queued_reason)
        SELECT '2020-01-01 00:00:00', 200, hex(randomblob(1000)), '', '', '', '',
            '', '', 0, 0, '', '', 0, ''
        FROM s
    """)
    database_file = install.data_directory / "tokendeck.sqlite3"
    initial_size = database_file.stat().st_size

    install.run_command(
        "shell",
        "-c",
        "from dashboard.traffic.retention.policy import enforce_retention; enforce_retention()",
    )

    assert database_file.stat().st_size < initial_size / 5
