from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from dashboard.alerts.jobs import prune_alerts
from dashboard.alerts.models import Alert
from dashboard.incidents.coverage import MAX_UNOBSERVED_DURATION, compute_incident_end
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.formatting import format_title
from dashboard.incidents.jobs import prune_incidents
from dashboard.incidents.models import CloseReason, Incident, IncidentState
from dashboard.incidents.report import IncidentReport
from dashboard.incidents.topics import get_open_incident_ids
from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.queries.gateway_status import CoverageGap, CoverageGapKind
from dashboard.traffic.queries.limit_responses import list_recent_limit_responses
from dashboard.traffic.retention.policy import enforce_retention
from tests.fixtures.traffic import FakeGatewayTraffic

pytestmark = pytest.mark.postgresql


def test_sustained_429s_open_one_incident_that_closes_after_idle_timeout(
    simulation, traffic, create_local_token
):
    token, started_at = create_local_token(), timezone.now()

    simulation.overload_token(token, 4)
    simulation.run_minutes(3, lambda: traffic.send_requests(token))
    incident = Incident.objects.get()
    assert (incident.token, incident.count, incident.started_at) == (token, 48, started_at)
    assert list(get_open_incident_ids(list_recent_limit_responses()).values()) == [incident.pk]

    simulation.run_minutes(2)
    incident = Incident.objects.get()
    assert (incident.closed_at, incident.close_reason) == (
        started_at + timedelta(minutes=8),
        CloseReason.STOPPED,
    )
    assert [alert.kind for alert in Alert.objects.order_by("pk")] == ["opened", "closed"]


def test_single_burst_or_sparse_429s_open_no_incident(simulation, traffic, create_local_token):
    burst_token, sparse_token = create_local_token(), create_local_token()
    simulation.clock.shift(59)
    traffic.send_rate_limited(burst_token, times=100)
    simulation.clock.shift(2)
    traffic.send_rate_limited(burst_token, times=100)

    simulation.run_minutes(4, lambda: traffic.send_rate_limited(sparse_token, times=2))

    assert not Incident.objects.exists()


def test_failures_after_close_open_new_incident(simulation, create_local_token):
    token = create_local_token()
    simulation.overload_token(token)
    simulation.run_minutes(5)
    simulation.overload_token(token, 3)

    first, second = Incident.objects.order_by("pk")
    assert (first.count, first.close_reason) == (24, CloseReason.IDLE)
    assert (second.count, second.closed_at) == (36, None)
    assert IncidentReport(first).callers[0].request_count == 24


def test_detection_catches_up_after_downtime(simulation, create_local_token):
    token = create_local_token()
    detect_incidents()
    for _ in range(2):
        simulation.overload_token(token, run_detection=False)
        simulation.clock.shift(2 * 3600)
    simulation.run_minutes(1)

    assert [(incident.count, bool(incident.closed_at)) for incident in Incident.objects.all()] == [
        (24, True)
    ] * 2


def test_incident_continues_across_token_rotation(simulation, create_local_token):
    old = create_local_token()
    simulation.overload_token(old)
    new = create_local_token(predecessor=old)
    simulation.overload_token(new)

    incident = Incident.objects.get()
    assert (incident.token, incident.count) == (new, 48)
    assert [caller.token for caller in IncidentReport(incident).callers].count(old) == 1


def test_incident_stays_open_without_gateway_then_closes_as_unobserved(
    simulation, create_local_token
):
    simulation.overload_token(create_local_token())

    simulation.clock.shift(30 * 60)
    detect_incidents()
    assert IncidentReport(Incident.objects.get()).state == IncidentState.UNOBSERVED

    simulation.clock.shift(40 * 60)
    detect_incidents()
    assert Incident.objects.get().close_reason == CloseReason.UNOBSERVED
    alert = Alert.objects.get(kind="closed")
    assert alert.severity == "warning"
    assert "may be ongoing" in alert.body


def test_coverage_gap_does_not_split_incident(simulation, create_local_token):
    token = create_local_token()
    simulation.overload_token(token)
    simulation.clock.shift(20 * 60)
    simulation.traffic = FakeGatewayTraffic()
    simulation.overload_token(token)

    assert (Incident.objects.get().count, Incident.objects.get().closed_at) == (48, None)


def test_incident_stays_open_while_ingestion_lags(simulation, traffic, create_local_token):
    token = create_local_token()
    simulation.overload_token(token)
    for _ in range(8):
        traffic.send_rate_limited(token)
        simulation.clock.shift(60)
        traffic.recorder.flush()
        detect_incidents()
    simulation.run_minutes(1)

    assert (Incident.objects.get().count, Incident.objects.get().closed_at) == (32, None)


def test_incidents_are_grouped_by_trigger_or_shared_cause(simulation, traffic, create_local_token):
    tokens = [create_local_token(), create_local_token()]

    def send_failures():
        for path, token in zip(["a41f00", "77b200"], tokens, strict=True):
            webhook = {"route": "/v1/webhooks/:token", "path": path}
            traffic.send_requests(times=5, status=429, cause=FailureCause.WEBHOOK, **webhook)
            traffic.send_requests(token, times=5, status=503, cause=FailureCause.LIMITER_DOWN)
            traffic.send_requests(
                token, times=5, status=502, cause=FailureCause.GATEWAY_FAILURE, code=path
            )
        for index in range(200):
            traffic.send_requests(
                status=401, cause=FailureCause.INVALID_TOKEN, prefix=f"ndr_{index:04x}"
            )

    simulation.run_minutes(2, send_failures)

    assert {
        format_title(IncidentReport(incident)): incident.count
        for incident in Incident.objects.all()
    } == {
        "Webhook: Trigger #a41f": 10,
        "Webhook: Trigger #77b2": 10,
        "Nodaro’s limiter is down: Multiple callers": 20,
        "Gateway failure: Multiple callers": 20,
        "Invalid or revoked token: Unknown token": 400,
    }


def test_long_incident_has_exact_count(simulation, traffic, create_local_token):
    token = create_local_token()
    simulation.overload_token(token)
    simulation.run_minutes(6)
    for _ in range(7 * 15):
        traffic.send_rate_limited(token)
        simulation.clock.shift(4 * 60)
    simulation.run_minutes(1, run_detection=False)
    detect_incidents()

    assert [incident.count for incident in Incident.objects.order_by("pk")] == [24, 105]


def test_incident_is_retained_until_hourly_rollups_expire(simulation, create_local_token):
    simulation.overload_token(create_local_token())
    simulation.run_minutes(5)

    def advance_and_prune(days):
        simulation.clock.shift(timedelta(days=days))
        enforce_retention()
        prune_incidents()
        prune_alerts()

    advance_and_prune(89)
    assert IncidentReport(Incident.objects.get()).callers[0].request_count == 24
    assert Alert.objects.count() == 2
    advance_and_prune(2)
    assert (Incident.objects.count(), Alert.objects.count()) == (1, 0)
    advance_and_prune(310)
    assert not Incident.objects.exists()


@given(st.lists(st.tuples(st.integers(-20, 80), st.integers(0, 40)), max_size=5))
def test_incident_end_counts_only_observed_minutes(gap_ranges):
    def to_datetime(minute):
        return datetime(2027, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)

    gaps = [
        CoverageGap(
            kind=CoverageGapKind.LOST, start=to_datetime(start), end=to_datetime(start + length)
        )
        for start, length in sorted(gap_ranges)
    ]
    observed = [
        minute
        for minute in range(200)
        if not any(start <= minute < start + length for start, length in gap_ranges)
    ]
    latest = to_datetime(5) + MAX_UNOBSERVED_DURATION

    end = compute_incident_end(to_datetime(0), idle_timeout=timedelta(minutes=5), gaps=gaps)

    assert end == (
        min(to_datetime(observed[4] + 1), latest),
        to_datetime(observed[4] + 1) <= latest,
    )
