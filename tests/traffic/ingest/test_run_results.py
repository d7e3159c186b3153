"""Runs that were accepted and then finished or failed."""

import logging
import time
from pathlib import Path

import pytest
import requests
from django.apps import apps
from django.db import connection
from django.db.models import Sum
from django.test.utils import CaptureQueriesContext

from dashboard.alerts.models import Alert
from dashboard.core.periods import HOUR
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.nodaro.executions import WORKFLOW_RUN_ROUTE, classify_failure
from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.attribution import attribute_pending_credentials
from dashboard.traffic.ingest.batches import ingest_pending_batches
from dashboard.traffic.ingest.run_matching import match_runs
from dashboard.traffic.ingest.run_sync import backfill_runs, sync_runs
from dashboard.traffic.models import (
    CauseRollup,
    RunSyncCheckpoint,
    UsageRollup,
    WorkflowRollup,
    WorkflowRun,
)
from dashboard.traffic.queries.gauges import get_gauges
from dashboard.traffic.queries.health import get_health_report
from dashboard.traffic.queries.run_sync_status import RunSyncState, get_run_sync_status
from dashboard.traffic.retention.policy import enforce_retention

pytestmark = pytest.mark.postgresql

CUSTOMER_TEXT = "confidential-product-name"
DAY = 86_400


@pytest.fixture
def sync_after_delay(clock):
    def advance_and_sync(seconds=15):
        clock.shift(seconds)
        sync_runs()

    return advance_and_sync


def sum_usage(token, *fields):
    rollups = UsageRollup.objects.filter(step=HOUR, token_id=token.pk)
    return tuple(rollups.aggregate(total=Sum(field))["total"] or 0 for field in fields)


def count_failures():
    rollups = CauseRollup.objects.filter(step=HOUR, cause="run_failed", count__gt=0)
    totals = rollups.values_list("token_id", "subject").annotate(Sum("count"))
    return {(token_id, subject): count for token_id, subject, count in totals}


def send_sdk_run(sandbox, traffic, token, **fields):
    run = sandbox.add_run(trigger="manual", seconds=0, **fields)
    traffic.send_requests(token, route=WORKFLOW_RUN_ROUTE, execution_id=run.id)
    return run


@pytest.mark.parametrize(
    ("status", "message", "expected_reason"),
    [
        ("failed", "g1: Insufficient credits. Required: 10", "insufficient_credits"),
        ("failed", "g1: Insufficient balance", "insufficient_credits"),
        ("failed", "g1: Needs up to 1,200 credits", "insufficient_credits"),
        ("failed", "g1: Your free credits can't cover this", "insufficient_credits"),
        ("failed", "g1: The job timed out", "timed_out"),
        ("timed_out", None, "timed_out"),
        ("failed", "Could not render the closing credits", "other"),
        ("failed", None, "other"),
        ("cancelled", "Insufficient credits", None),
        ("running", None, None),
    ],
)
def test_classify_failure_returns_reason(status, message, expected_reason):
    assert classify_failure(status, message) == expected_reason


def test_failed_runs_change_health_within_one_active_poll(sandbox, token, sync_after_delay):
    sandbox.credit_balance, sandbox.run_seconds = 0, 601
    sync_after_delay()
    for _ in range(10):
        sandbox.start_run(token.remote, sandbox.workflows[0])
    sync_after_delay(600)
    assert get_health_report().tokens[token.pk].health != "failing"

    sync_after_delay(2)
    assert get_health_report().tokens[token.pk].health == "failing"

    sync_after_delay()
    assert count_failures() == {(token.pk, "insufficient_credits"): 10}
    assert sum_usage(token, "finished_runs", "failed_runs") == (10, 10)


def test_error_message_is_not_stored_or_logged(sandbox, token, sync_after_delay, caplog):
    caplog.set_level(logging.DEBUG)
    for prefix in ("Insufficient credits", "timed out", "Expected a path"):
        message = f"{prefix}: {CUSTOMER_TEXT}"
        sandbox.add_run(token.remote, seconds=0, outcome="failed", error_message=message)

    with CaptureQueriesContext(connection) as queries:
        sync_after_delay()
        backfill_runs()

    reasons = ("insufficient_credits", "timed_out", "other")
    assert count_failures() == {(token.pk, reason): 1 for reason in reasons}
    assert CUSTOMER_TEXT not in caplog.text + str(queries.captured_queries)
    for model in apps.get_models():
        assert CUSTOMER_TEXT not in str(list(model._default_manager.values_list()))
    if connection.vendor == "sqlite":
        path = Path(connection.settings_dict["NAME"])
        content = b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
        assert b"insufficient_credits" in content
        assert CUSTOMER_TEXT.encode() not in content


def test_missing_error_message_column_keeps_history_open(sandbox, token, sync_after_delay):
    sandbox.history_missing_columns = {"error_message"}
    for outcome in ("failed", "timed_out", "completed"):
        sandbox.add_run(token.remote, seconds=0, outcome=outcome)

    sync_after_delay()

    assert get_run_sync_status().state == RunSyncState.OK
    assert count_failures() == {(token.pk, "other"): 1, (token.pk, "timed_out"): 1}


def test_backfilled_failures_open_no_incident(sandbox, token, traffic, sync_after_delay):
    for age_seconds in (*range(120, 900, 5), *range(DAY, DAY + 300, 5)):
        sandbox.add_run(token.remote, at=time.time() - age_seconds, outcome="failed")

    sync_after_delay(0)
    while get_run_sync_status().backfill_percent is not None:
        backfill_runs()
    traffic.flush_and_ingest()
    detect_incidents()

    assert sum_usage(token, "failed_runs") == (len(sandbox.runs),)
    assert get_health_report().tokens[token.pk].recent.failed_runs == 0
    assert (Incident.objects.count(), Alert.objects.count()) == (0, 0)
    assert count_failures() == {(token.pk, "other"): len(sandbox.runs)}


def test_failed_run_counts_agree_after_backfill(
    sandbox, token, sync_after_delay, client_as_support
):
    for age_seconds in (*range(200, 3000, 200), 3900, DAY):
        sandbox.add_run(token.remote, at=time.time() - age_seconds, outcome="failed")
    sync_after_delay(0)
    while get_run_sync_status().backfill_percent is not None:
        backfill_runs()
    sandbox.add_run(token.remote, at=time.time() + 1, outcome="failed")
    sync_after_delay()

    overview = client_as_support.get("/").context["overview"]

    assert overview.budgets[0].past_hour.failed_runs == 15
    assert sum(failure.group.count for failure in overview.failures) == 15
    assert {failure.client for failure in overview.failures} == {""}
    for period, expected_count in [("hour", 15), ("week", 17)]:
        context = client_as_support.get(f"/tokens/{token.pk}/", {"period": period}).context
        assert context["usage"].failed_runs == expected_count
        assert sum(row.run_count for row in context["outcomes"].run_failures) == expected_count


def test_failures_during_downtime_keep_their_time(sandbox, token, sync_after_delay):
    sync_after_delay()
    run = sandbox.add_run(token.remote, at=time.time() + 60, outcome="failed")

    sync_after_delay(1800)

    assert CauseRollup.objects.get(step=HOUR).last_at.timestamp() == run.created_at
    assert get_health_report().tokens[token.pk].recent.failed_runs == 0


def test_sdk_run_through_gateway_counts_as_failure_but_not_as_budget(
    sandbox, token, gateway, sync_after_delay
):
    sandbox.credit_balance, sandbox.run_seconds = 0, 0
    sync_after_delay()
    url = f"{gateway.url}/v1/workflows/{sandbox.workflows[0].id}/run"
    for key in ("first-key", "second-key", "second-key"):
        headers = {**token.remote.headers, "Idempotency-Key": key}
        requests.post(url, json={}, headers=headers, timeout=30).raise_for_status()
    gateway.flush_records()
    ingest_pending_batches()

    sync_after_delay(2)
    match_runs()

    assert count_failures() == {(token.pk, "insufficient_credits"): 2}
    assert sum_usage(token, "finished_runs", "failed_runs") == (2, 2)
    assert sum_usage(token, "accepted", "runs", "extra_runs", "direct_runs") == (0, 0, 0, 0)
    assert not get_gauges([token])[token.pk].runs_past_minute
    assert list(WorkflowRollup.objects.values_list("workflow_id", "runs", "failures")) == [
        (sandbox.workflows[0].id, 2, 2)
    ]


def test_sdk_runs_are_read_in_batches(sandbox, token, traffic, sync_after_delay):
    for _ in range(250):
        send_sdk_run(sandbox, traffic, token)
    traffic.send_requests(token, route=WORKFLOW_RUN_ROUTE, execution_id="-" * 36)
    traffic.flush_and_ingest()

    sync_after_delay()

    calls = sandbox.find_calls("GET", "*/workflow_executions")
    assert sum("id" in call.query for call in calls) == 3
    assert sum_usage(token, "finished_runs", "failed_runs") == (250, 0)
    assert WorkflowRun.objects.count() == 250


def test_sdk_run_moves_to_token_that_is_synced_later(sandbox, token, traffic, sync_after_delay):
    remote = sandbox.add_token("new")
    unsynced = Token(nodaro_id=remote.id, prefix=remote.prefix)
    send_sdk_run(sandbox, traffic, unsynced, outcome="failed")
    traffic.flush_and_ingest()
    sync_after_delay()

    refresh_tokens()
    attribute_pending_credentials()
    match_runs()

    assert count_failures() == {(Token.objects.get(name="new").pk, "other"): 1}


def test_hidden_sdk_run_reports_closed_history(sandbox, token, traffic, sync_after_delay):
    sandbox.history = "empty"
    send_sdk_run(sandbox, traffic, token)
    traffic.flush_and_ingest()

    sync_after_delay()

    assert get_run_sync_status().state == RunSyncState.CLOSED
    assert WorkflowRun.objects.get().status == "pending"


def test_sdk_runs_expire_without_api_runs(sandbox, token, traffic, sync_after_delay, clock):
    sync_after_delay()
    send_sdk_run(sandbox, traffic, token)
    traffic.flush_and_ingest()
    assert WorkflowRun.objects.exists()

    clock.shift(400 * DAY)
    enforce_retention()

    assert not WorkflowRun.objects.exists()


def test_page_views_do_not_change_sync_checkpoint(token, sync_after_delay, client_as_support):
    sync_after_delay()
    checkpoint = RunSyncCheckpoint.objects.values().get()

    assert client_as_support.get("/").status_code == 200

    assert RunSyncCheckpoint.objects.values().get() == checkpoint
