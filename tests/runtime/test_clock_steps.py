"""Jobs, queries and pages after a step of the wall clock."""

from collections import Counter
from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.account.models import Connection
from dashboard.alerts.models import Delivery
from dashboard.alerts.outbox import deliver_alerts
from dashboard.core import clock, leases
from dashboard.core.periods import DAY, HOUR
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.nodaro.limits import FailureCause
from dashboard.rotation.jobs import advance_rotations
from dashboard.rotation.services import schedule_disable
from dashboard.runtime.scheduler import discover_jobs
from dashboard.tokens.jobs import sync_tokens
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries.gateway_status import get_gateway_status, list_coverage_gaps
from dashboard.traffic.queries.health import Health, get_health_report
from dashboard.traffic.queries.run_sync_status import RunSyncState, get_run_sync_status
from dashboard.traffic.retention.policy import enforce_retention
from dashboard.tuning.jobs import end_due_raises
from dashboard.tuning.services import set_limit
from dashboard.users.errors import InvalidSignInLinkError
from dashboard.users.models import User
from dashboard.users.sign_in_links import create_link, get_valid_link
from dashboard.web.chart_coverage import ChartCoverage
from tests.fixtures.traffic import FakeGatewayTraffic
from tests.fixtures.users import sign_in

pytestmark = [pytest.mark.postgresql, pytest.mark.usefixtures("frozen_clock")]
both_directions = pytest.mark.parametrize("seconds", [-HOUR, 8 * HOUR])


def send_server_errors(traffic, token):
    traffic.send_requests(token, times=30, status=503, cause=FailureCause.UPSTREAM_ERROR)


def test_suspend_is_gap_and_not_observed(frozen_clock, step_clock, traffic):
    traffic.flush_and_ingest()
    suspended_at = timezone.now()

    step_clock(8 * HOUR)
    traffic.flush_and_ingest()

    gaps = list_coverage_gaps(since=suspended_at)
    assert [(gap.start, gap.end) for gap in gaps] == [(suspended_at, timezone.now())]
    starts = range(int(suspended_at.timestamp()), int(timezone.now().timestamp()) + 1, HOUR)
    coverage = ChartCoverage(starts, since=suspended_at, request_counts=Counter())
    assert coverage.get_bar_values(Counter()) == [0, *[None] * 7, 0]


@pytest.mark.parametrize(
    ("seconds", "text"), [(-HOUR, "The clock was set back by 1 h"), (8 * HOUR, "was suspended")]
)
def test_overview_after_step_reports_gap(step_clock, traffic, token, client, admin, seconds, text):
    traffic.send_requests(token)
    traffic.flush_and_ingest()

    step_clock(seconds)
    traffic.flush_and_ingest()

    sign_in(client, admin.email)
    assert text in client.get("/").text


def test_corrected_step_forward_leaves_no_future_gap(frozen_clock, step_clock, traffic):
    for seconds in (0, 8 * HOUR, -8 * HOUR):
        step_clock(seconds)
        frozen_clock.shift(10)
        traffic.flush_and_ingest()

    assert list_coverage_gaps(since=timezone.now() + timedelta(seconds=1)) == []


@both_directions
def test_gateway_is_stale_until_first_heartbeat_after_step(step_clock, traffic, seconds):
    traffic.flush_and_ingest()

    step_clock(seconds)

    assert not get_gateway_status().is_fresh
    assert [gap.end for gap in list_coverage_gaps(since=timezone.now())] == [None]
    traffic.flush_and_ingest()
    assert get_gateway_status().is_fresh


def test_step_back_reported_by_two_gateways_is_applied_once(
    step_clock, traffic, create_local_token
):
    token, other = create_local_token(), FakeGatewayTraffic()
    traffic.send_requests(token, times=3)
    traffic.flush_and_ingest()
    other.flush_and_ingest()

    step_clock(-HOUR)
    assert other.recorder.flush()

    assert traffic.get_gauge(token).used == 3


def test_step_back_while_no_gateway_runs_is_detected_at_start(
    frozen_clock, step_clock, traffic, create_local_token
):
    token = create_local_token()
    traffic.send_requests(token, times=3)
    traffic.recorder.close()
    traffic.flush_and_ingest()

    step_clock(-HOUR)
    restarted = FakeGatewayTraffic()
    restarted.flush_and_ingest()
    frozen_clock.shift(HOUR)
    restarted.send_requests(token)

    assert restarted.get_gauge(token).used == 1


def test_health_after_step_back_follows_new_requests(
    frozen_clock, step_clock, traffic, create_local_token
):
    send_server_errors(traffic, token := create_local_token())
    traffic.flush_and_ingest()

    step_clock(-HOUR)
    traffic.flush_and_ingest()
    assert get_health_report().health == Health.FAILING

    frozen_clock.shift(90)
    traffic.send_requests(token, times=30)
    traffic.flush_and_ingest()
    assert get_health_report().health == Health.OK


def test_outage_after_step_back_opens_new_incident(step_clock, simulation, create_local_token):
    token, traffic = create_local_token(), simulation.traffic
    simulation.run_minutes(2, lambda: send_server_errors(traffic, token))
    simulation.run_minutes(20, lambda: traffic.send_requests(token))
    assert Incident.objects.get().closed_at

    step_clock(-HOUR)
    simulation.run_minutes(1)
    assert Incident.objects.count() == 1
    send_server_errors(traffic, token)
    traffic.flush_and_ingest()
    detect_incidents()

    assert Incident.objects.get(closed_at=None).count == 30


@pytest.mark.parametrize("is_restarted", [False, True])
def test_retention_after_step_forward_waits_a_day(
    frozen_clock, step_clock, traffic, create_local_token, is_restarted
):
    traffic.send_requests(create_local_token())
    traffic.flush_and_ingest()

    step_clock(3650 * DAY)
    if is_restarted:
        clock.process_steps, traffic = clock.StepHistory(), FakeGatewayTraffic()
    for _ in range(2):  # Before and after the gateway's next heartbeat.
        enforce_retention()
        assert RequestLog.objects.exists()
        traffic.flush_and_ingest()

    frozen_clock.shift(DAY + 1)
    traffic.flush_and_ingest()
    enforce_retention()
    assert not RequestLog.objects.exists()


def test_rotation_after_step_forward_waits_full_idle_timeout(
    frozen_clock, step_clock, connected, token, rotation, actor
):
    schedule_disable(rotation=rotation, idle_timeout=timedelta(minutes=5), actor=actor)
    for secret in (token.remote.secret, rotation.secret):
        assert connected.authenticate_token(secret)
    sync_tokens()

    step_clock(8 * HOUR)
    advance_rotations()
    assert token.remote.is_active

    frozen_clock.shift(12 * 60)
    advance_rotations()
    assert not token.remote.is_active


def test_sign_in_link_across_step_back_keeps_ttl(frozen_clock, step_clock, traffic, admin):
    discover_jobs()  # Connects the receivers, as in the web process.
    secret = create_link(admin, ttl=timedelta(minutes=10)).partition("#")[2]

    step_clock(-HOUR)
    traffic.flush_and_ingest()

    assert get_valid_link(secret).user == admin
    frozen_clock.shift(11 * 60)
    with pytest.raises(InvalidSignInLinkError):
        get_valid_link(secret)


def test_temporary_raise_across_step_back_keeps_duration(
    frozen_clock, step_clock, traffic, token, actor
):
    usual_limit = token.rate_limit
    set_limit(token=token, limit=100, minutes=10, expected_limit=None, actor=actor)

    step_clock(-HOUR)
    traffic.flush_and_ingest()

    for expected_limit in (100, usual_limit):
        frozen_clock.shift(6 * 60)
        end_due_raises()
        assert token.remote.rate_limit == expected_limit


@both_directions
def test_run_sync_after_step_is_stale_then_polls(step_clock, connected, seconds):
    sync_runs()

    step_clock(seconds)

    assert get_run_sync_status().state == RunSyncState.STALE
    sync_runs()
    assert get_run_sync_status().state == RunSyncState.OK


@both_directions
def test_backoff_after_step_has_ended(step_clock, connected, seconds):
    Connection.objects.update(retry_at=timezone.now() + timedelta(seconds=60))
    assert Connection.get_current().is_backing_off

    step_clock(seconds)
    sync_tokens()

    assert Connection.get_current().last_success_at == timezone.now()


@both_directions
def test_lease_after_step_has_one_holder(step_clock, database, seconds):
    lease = leases.LeaseHandle("jobs", "first", 6)
    assert lease.try_acquire()

    step_clock(seconds)

    assert leases.acquire_lease("jobs", holder="second", ttl_seconds=6)
    with pytest.raises(leases.LeaseLostError):
        lease.require_held()


@both_directions
def test_pending_alert_after_step_is_sent(
    step_clock, simulation, token, webhook_destination, seconds
):
    simulation.overload_token(token, 3)
    assert Delivery.objects.exclude(due_at=None).exists()

    step_clock(seconds)
    deliver_alerts()

    assert not Delivery.objects.exclude(due_at=None).exists()
    assert len(webhook_destination.received) == 1


@pytest.mark.parametrize(
    ("age_minutes", "step_minutes", "is_allowed"),
    [(1, -60, True), (16, -60, False), (70, -60, False), (16, -10, False), (1, 60, False)],
)
def test_step_does_not_extend_recent_sign_in(
    frozen_clock, step_clock, client, admin, age_minutes, step_minutes, is_allowed
):
    sign_in(client, admin.email)
    frozen_clock.shift(age_minutes * 60)

    step_clock(step_minutes * 60)

    client.post("/people/", {"email": "new@example.com", "role": "admin"})
    assert User.objects.filter(email="new@example.com").exists() == is_allowed
