import time
from datetime import timedelta

import pytest
import requests
from django.db.models import Sum
from django.utils import timezone

from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.attribution import attribute_pending_credentials
from dashboard.traffic.ingest.batches import ingest_pending_batches
from dashboard.traffic.ingest.run_matching import match_runs
from dashboard.traffic.ingest.run_sync import backfill_runs, sync_runs
from dashboard.traffic.models import RequestLog, UsageRollup, WorkflowRun
from dashboard.traffic.queries import token_usage
from dashboard.traffic.queries.enforcement import find_unenforced_revocations
from dashboard.traffic.queries.gauges import get_gauges
from dashboard.traffic.queries.run_sync_status import (
    RunSyncState,
    get_run_sync_status,
)
from dashboard.traffic.queries.series import SERIES_SPANS, get_sparklines, get_usage_series
from tests.faults.load import select_test_size

EXECUTIONS_PATH_PATTERN = "*/rest/v1/workflow_executions"
DAY = 86_400


@pytest.fixture(autouse=True)
def assert_queries_filter_by_account(sandbox):
    yield
    filters = {
        call.query.get("user_id") for call in sandbox.find_calls("GET", EXECUTIONS_PATH_PATTERN)
    }
    assert filters <= {f"eq.{sandbox.user.id}"}


@pytest.fixture
def sync_after_delay(clock):
    def advance_and_sync(seconds=15):
        clock.shift(seconds)
        sync_runs()

    return advance_and_sync


@pytest.fixture
def sync_both_sources(traffic, sync_after_delay, token):
    """Return a function that syncs both sources and returns the token's gauge."""

    def sync_and_get_gauge():
        traffic.flush_and_ingest()
        sync_after_delay()
        traffic.flush_and_ingest()
        match_runs()
        return traffic.get_gauge(token)

    return sync_and_get_gauge


def sum_charted_requests(token):
    return sum(point.counted or 0 for point in get_usage_series([token], SERIES_SPANS["month"]))


def test_backfill_counts_runs_once_after_interruption(sandbox, token, sync_after_delay):
    start = time.time() - 29 * DAY
    run_count = select_test_size(short=10_000, soak=100_000)
    interval_seconds = 17_000_000 // run_count + 0.000001
    for number in range(run_count):  # Seven per timestamp, so page boundaries split equal times.
        sandbox.add_run(token.remote, at=start + number // 7 * interval_seconds, credits=2)
    sandbox.add_run(token.remote, at=time.time() - 31 * DAY)
    sandbox.history_page_size = run_count // 100 - 3
    sync_after_delay()

    sandbox.faults.drop_connection("GET", EXECUTIONS_PATH_PATTERN, times=1, after=3)
    while WorkflowRun.objects.count() < 3 * sandbox.history_page_size:
        backfill_runs()
    backfill_runs()
    assert 0 < get_run_sync_status().backfill_percent < 10
    assert not WorkflowRun.objects.filter(
        created_at__lt=timezone.now() - timedelta(days=3)
    ).exists()

    sync_after_delay()
    while get_run_sync_status().backfill_percent is not None:
        backfill_runs()
    [total] = token_usage.list_workflow_totals(
        [token.pk], since=timezone.now() - timedelta(days=30)
    )
    assert (WorkflowRun.objects.count(), total.runs, total.credits) == (
        run_count,
        run_count,
        2 * run_count,
    )
    assert sum_charted_requests(token) == run_count


@pytest.mark.postgresql
def test_history_only_gauge_has_run_count_and_no_countdown(sandbox, token, sync_after_delay):
    for age in (100, 20, 10):
        sandbox.add_run(token.remote, at=time.time() - age)
    sync_after_delay(0)
    backfill_runs()
    gauge = get_gauges([token])[token.pk]
    assert (gauge.runs_past_minute, gauge.used, gauge.resets_in_seconds) == (2, None, None)
    assert not gauge.bypassed
    points = [
        (point.accepted, point.peak, point.rate_limited)
        for point in get_sparklines([token])[token.pk][-4:]
    ]
    assert points == [(0, 0, None), (1, 1, None), (2, 2, None), (0, 0, None)]


@pytest.mark.postgresql
def test_sync_picks_up_late_finished_and_deleted_runs(sandbox, token, sync_after_delay):
    sandbox.history_page_size = 1
    first, second = sandbox.workflows[:2]
    for workflow in (first, first, second):
        sandbox.add_run(token.remote, workflow, seconds=600, outcome="failed", credits=7)
    sync_after_delay(100)
    sandbox.add_run(token.remote, first, credits=1)
    sync_after_delay()
    sandbox.add_run(token.remote, first, at=time.time() - 30, credits=1)
    sandbox.delete_workflow(second)
    sync_after_delay(600)

    totals = token_usage.list_workflow_totals([token.pk], since=timezone.now() - timedelta(days=1))
    assert totals[0] == (first.id, 4, 2, 16)
    assert not WorkflowRun.objects.filter(read_at__isnull=False).exists()


def test_poll_interval_follows_activity(sandbox, token, traffic, sync_after_delay):
    def count_polls(seconds):
        poll_times = {get_run_sync_status().read_at}
        for _ in range(seconds):
            sync_after_delay(1)
            poll_times.add(get_run_sync_status().read_at)
        return len(poll_times) - 1

    sync_after_delay()
    sync_after_delay(3600)
    assert count_polls(30) == 2

    traffic.send_requests(token, execution_id=sandbox.add_run(token.remote, seconds=11).id)
    traffic.flush_and_ingest()
    assert count_polls(12) == 6
    assert count_polls(10) == 2

    sandbox.add_run(token.remote, seconds=0, outcome="failed")
    sync_after_delay(5)
    assert count_polls(10) == 5
    sync_after_delay(180)
    assert count_polls(10) == 2


@pytest.mark.parametrize("history_mode", ["forbidden", "missing", "no_column", "empty"])
def test_unavailable_history_is_logged_once_and_polled_rarely(
    sandbox, token, sync_after_delay, history_mode, caplog
):
    sandbox.add_run(token.remote)
    sync_after_delay()
    sandbox.history = history_mode
    sync_after_delay()
    call_count = len(sandbox.find_calls("GET", EXECUTIONS_PATH_PATTERN))
    sync_after_delay(600)
    backfill_runs()
    assert len(sandbox.find_calls("GET", EXECUTIONS_PATH_PATTERN)) == call_count
    sync_after_delay(600)
    assert get_run_sync_status().state == RunSyncState.CLOSED
    assert get_gauges([token])[token.pk].runs_past_minute is None
    assert caplog.text.count("does not allow") == 1

    sandbox.history = "open"
    sync_after_delay(900)
    assert get_run_sync_status().state == RunSyncState.OK


def test_empty_history_is_not_reported_as_closed(token, sync_after_delay):
    sync_after_delay()
    assert get_gauges([token])[token.pk].runs_past_minute == 0


def test_history_is_stale_during_outage(sandbox, token, sync_after_delay):
    sync_after_delay()
    sandbox.faults.return_html("GET", EXECUTIONS_PATH_PATTERN, 502)
    sync_after_delay(60)
    assert get_run_sync_status().state == RunSyncState.STALE
    sandbox.faults.clear()
    sync_after_delay(60)
    assert get_run_sync_status().state == RunSyncState.OK


def test_run_history_setting_disables_sync(sandbox, token, sync_after_delay, settings):
    settings.RUN_HISTORY = False
    sync_after_delay()
    backfill_runs()
    assert (get_run_sync_status().state, sandbox.find_calls("GET", EXECUTIONS_PATH_PATTERN)) == (
        RunSyncState.OFF,
        [],
    )


@pytest.mark.postgresql
def test_run_synced_before_token_is_attributed_later(sandbox, connected, sync_after_delay):
    sandbox.add_run(sandbox.add_token("new"))
    sync_after_delay()
    refresh_tokens()
    match_runs()
    assert sum_charted_requests(Token.objects.get()) == 1
    assert UsageRollup.objects.filter(step=60).aggregate(n=Sum("runs")) == {"n": 1}


@pytest.mark.postgresql
def test_run_synced_before_attribution_is_counted_once(
    sandbox, connected, traffic, sync_after_delay
):
    remote = sandbox.add_token("new")
    traffic.send_requests(
        credential="new", prefix=remote.secret[:8], execution_id=sandbox.add_run(remote).id
    )
    traffic.flush_and_ingest()
    sync_after_delay()
    refresh_tokens()
    for job in (match_runs, attribute_pending_credentials, match_runs):
        job()
    assert sum_charted_requests(Token.objects.get()) == 1


@pytest.mark.postgresql
@pytest.mark.parametrize("clock_ahead", [-4, 0, 4])
def test_direct_and_gateway_runs_sum_exactly(
    clock, sandbox, traffic, token, sync_both_sources, clock_ahead
):
    sandbox.clock = lambda: time.time() + clock_ahead
    open_requests = []
    for number in range(10):
        run = sandbox.add_run(token.remote)
        if number % 2:
            open_requests.append((traffic.open_request(token), run))
        else:
            traffic.send_requests(token, execution_id=run.id)
        sandbox.add_run(token.remote)
        clock.shift(0.5)
    gauge = sync_both_sources()
    assert (gauge.used, gauge.runs_past_minute, gauge.bypassed) == (20, 20, True)
    assert sum_charted_requests(token) == 20

    for record, run in open_requests:
        traffic.complete_request(record, status=200, execution_id=run.id)
    assert (sync_both_sources().used, sum_charted_requests(token)) == (20, 20)


@pytest.mark.postgresql
def test_run_without_response_is_not_bypass(clock, sandbox, traffic, token, sync_both_sources):
    traffic.send_requests(token, execution_id=sandbox.add_run(token.remote).id)
    traffic.open_request(token)
    sandbox.add_run(token.remote, at=time.time() + 3)
    gauge = sync_both_sources()
    assert (gauge.used, gauge.bypassed) == (2, False)

    clock.shift(700)
    assert (sync_both_sources().bypassed, sum_charted_requests(token)) == (False, 2)
    assert not WorkflowRun.objects.filter(unsettled_at__isnull=False).exists()


@pytest.mark.postgresql
def test_late_record_clears_bypass(sandbox, traffic, token, sync_after_delay, sync_both_sources):
    traffic.send_requests(token, execution_id=sandbox.add_run(token.remote).id)
    sync_after_delay()
    gauge = sync_both_sources()
    assert (gauge.used, gauge.bypassed, sum_charted_requests(token)) == (1, False, 1)


def test_run_by_disabled_token_is_unenforced_revocation(clock, sandbox, token, sync_after_delay):
    Token.objects.update(disabled_at=timezone.now())
    clock.shift(100)
    sandbox.add_run(token.remote)
    sync_after_delay()
    assert [alarm.token for alarm in find_unenforced_revocations()] == [token]


def test_runs_via_real_gateway_and_direct_are_counted_once(
    sandbox, token, gateway, sync_after_delay
):
    body = {"workflowId": sandbox.workflows[0].id}
    for base_url in [gateway.url, sandbox.url] * 6:
        run = requests.post(f"{base_url}/v1/api/run", json=body, headers=token.remote.headers)
        assert run.status_code == 202
    sync_after_delay()
    gateway.flush_records()
    ingest_pending_batches()
    match_runs()
    gauge = get_gauges([token])[token.pk]
    assert (gauge.used, gauge.runs_past_minute, gauge.bypassed) == (12, 12, True)


def test_run_with_expired_request_is_counted_once(sandbox, traffic, token, sync_after_delay):
    sent_at = time.time() - 10 * DAY
    traffic.send_requests(
        token, sent_at=sent_at, execution_id=sandbox.add_run(token.remote, at=sent_at + 1).id
    )
    traffic.flush_and_ingest()
    RequestLog.objects.all().delete()
    sync_after_delay()
    backfill_runs()
    assert (WorkflowRun.objects.count(), sum_charted_requests(token)) == (1, 1)
