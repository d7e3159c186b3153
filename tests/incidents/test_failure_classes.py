import html
import re
import time

import pytest
from django.utils import timezone

from dashboard.alerts.models import Alert
from dashboard.alerts.outbox import deliver_alerts
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.formatting import format_title
from dashboard.incidents.models import CloseReason, Incident, IncidentState, Thresholds
from dashboard.incidents.remedies import RemedyQuery, compute_remedies
from dashboard.incidents.report import IncidentReport
from dashboard.nodaro.error_texts import ERROR_TEXTS
from dashboard.nodaro.limits import get_limit_definition
from dashboard.tokens.models import Credential
from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.models import CauseRollup, RunSyncCheckpoint

pytestmark = pytest.mark.postgresql

SERVER_ERROR = {"status": 500, "cause": "upstream_error", "code": "internal_error"}
NO_CREDITS = {"status": 402, "cause": "out_of_credits", "code": "insufficient_credits"}
FAILURES = [
    *({**NO_CREDITS, "code": code} for code in ERROR_TEXTS["out_of_credits"]),
    SERVER_ERROR,
    {"status": 503, "cause": "upstream_error", "code": "lane_busy"},
    {"status": 502, "cause": "edge_error", "code": ""},
    {"status": None, "cause": "response_timeout", "code": ""},
    {"status": 200, "cause": "truncated_response", "code": ""},
    {"status": 502, "cause": "gateway_failure", "code": "gateway_unreachable"},
]


@pytest.fixture
def create_known_token(create_local_token):
    """Return a factory of tokens whose credential is already attributed."""

    def create_token():
        token = create_local_token()
        Credential.objects.create(fingerprint=f"credential-{token.nodaro_id}", token=token)
        return token

    return create_token


def format_failure_id(failure):
    return f"{failure['cause']}-{failure['code']}"


def detect_after_seconds(simulation, seconds):
    simulation.clock.shift(seconds)
    simulation.traffic.flush_and_ingest()
    detect_incidents()


@pytest.mark.parametrize("failure", FAILURES, ids=format_failure_id)
def test_failing_burst_alerts_at_once_and_recovers(
    simulation, traffic, create_known_token, webhook_destination, client_as_support, failure
):
    token, definition = (
        create_known_token(),
        get_limit_definition(failure["cause"], "", failure["code"]),
    )
    traffic.send_requests(token, times=20, **failure)
    detect_after_seconds(simulation, 5)
    deliver_alerts()

    pk = Incident.objects.get().pk
    [opened] = webhook_destination.received
    assert opened["title"] == f"Incident {pk} opened. checkout: 20 requests failed"
    query = RemedyQuery(failure["cause"], "", failure["code"], token, timezone.now())
    remedy = compute_remedies([query], at=query.last_at)[query]
    for expected_text in (f"Cause: {definition.name}", remedy.text, "10.0.4.7 n8n (20)"):
        assert expected_text in opened["message"]
    page = client_as_support.get(f"/incidents/{pk}/").context
    assert page["title"] == f"{definition.name}: checkout"
    assert [series.values[-1] for series in page["chart"].series] == [20, 0]
    assert len(client_as_support.get(page["log_url"]).context["rows"]) == 20

    simulation.run_minutes(6, lambda: traffic.send_requests(token))
    deliver_alerts()
    assert Incident.objects.get().close_reason == CloseReason.STOPPED
    assert [alert["type"] for alert in webhook_destination.received] == ["failure", "success"]


@pytest.mark.parametrize(("failure_count", "delay_seconds"), [(200, 60), (30, 2)])
def test_failing_burst_after_more_successes_opens_incident(
    simulation, traffic, create_known_token, failure_count, delay_seconds
):
    token = create_known_token()
    traffic.send_requests(token, times=3 * failure_count)
    simulation.clock.shift(30)
    traffic.send_requests(token, times=failure_count, **NO_CREDITS)
    detect_after_seconds(simulation, delay_seconds)

    assert Incident.objects.get().count == failure_count


def test_failing_burst_below_min_failures_opens_no_incident(
    simulation, traffic, create_known_token
):
    Thresholds.objects.create(min_failures=50)
    traffic.send_requests(create_known_token(), times=49, **NO_CREDITS)
    detect_after_seconds(simulation, 5)

    assert not Incident.objects.exists()


def test_outage_across_tokens_and_routes_is_one_incident(simulation, traffic, create_known_token):
    for token in [create_known_token() for _ in range(4)]:
        traffic.send_requests(token, times=2, **SERVER_ERROR)
        traffic.send_requests(
            token, times=2, method="GET", route="/v1/api/workflows", **SERVER_ERROR
        )
    traffic.send_requests(times=50, **SERVER_ERROR)
    detect_after_seconds(simulation, 5)

    report = IncidentReport(Incident.objects.get())
    assert (format_title(report), report.count) == ("Nodaro server error: Multiple callers", 16)


def test_each_402_code_has_its_own_incident(simulation, traffic, create_known_token):
    counts = {"budget_exceeded": 11, "member_cap_exceeded": 12, "": 13}
    for code, count in counts.items():
        traffic.send_requests(create_known_token(), times=count, **NO_CREDITS | {"code": code})
    detect_after_seconds(simulation, 5)

    assert dict(Incident.objects.values_list("subject", "count")) == counts


def test_background_error_rate_neither_opens_nor_prolongs_incident(
    simulation, traffic, create_known_token
):
    token = create_known_token()

    def send_traffic():
        traffic.send_requests(token, times=300, method="GET", route="/v1/api/status/:id")
        traffic.send_requests(token, times=3, **SERVER_ERROR)

    simulation.run_minutes(5, send_traffic)
    assert not Incident.objects.exists()

    simulation.run_minutes(1, lambda: traffic.send_requests(token, times=20, **SERVER_ERROR))
    simulation.run_minutes(5, send_traffic)
    assert list(Incident.objects.values_list("count", "close_reason")) == [(20, "stopped")]


def test_unknown_credentials_open_no_incident_of_new_kind(simulation, traffic):
    def send_failures():
        for failure in FAILURES[:-1]:
            traffic.send_requests(times=20, credential="unknown", prefix="ndr_ffff", **failure)

    simulation.run_minutes(2, send_failures)

    assert not Incident.objects.exists()


@pytest.mark.parametrize("slow_count", [20, 4])
def test_latency_rise_opens_incident_and_recovers(
    simulation, traffic, create_known_token, client_as_support, slow_count
):
    token = create_known_token()

    def run_minutes(count, duration_ms, request_count=20):
        def send_traffic():
            for _ in range(request_count):
                traffic.complete_request(traffic.build_record(token), duration_ms=duration_ms)

        simulation.run_minutes(count, send_traffic)

    run_minutes(2, 100)
    run_minutes(1, 4000, slow_count)
    assert not Incident.objects.exists()
    run_minutes(45 if slow_count == 20 else 7, 4000, slow_count)

    incident = Incident.objects.get(closed_at=None)
    page = client_as_support.get(f"/incidents/{incident.pk}/").context
    assert page["title"] == "High latency: checkout"
    assert page["headline"] == "checkout: p95 latency 3.9 s, usually 99 ms"
    assert page["chart"].series[0].values[-2] == 3883
    assert page["report"].callers[0].name == "10.0.4.7 n8n"
    assert client_as_support.get(page["log_url"]).context["rows"]
    assert get_limit_definition("high_latency").remedy in Alert.objects.get().body

    run_minutes(7, 100)
    assert Incident.objects.get().close_reason == CloseReason.STOPPED
    assert "Latency returned to its usual level." in Alert.objects.get(severity="success").body


def test_slow_server_errors_open_no_latency_incident(simulation, traffic, create_known_token):
    token = create_known_token()

    def send_slow_errors():
        for _ in range(20):
            traffic.complete_request(traffic.build_record(token), duration_ms=4000, **SERVER_ERROR)

    simulation.run_minutes(1, lambda: traffic.send_requests(token, times=20))
    simulation.run_minutes(3, send_slow_errors)

    assert Incident.objects.get().cause == "upstream_error"


@pytest.fixture
def finish_runs(frozen_clock, create_known_token):
    """Return a function that ingests a minute of run results, with no gateway."""
    token, now = create_known_token(), timezone.now()
    RunSyncCheckpoint.objects.create(started_at=now, newest_at=now)

    def ingest_minute(*, failed=0, completed=0):
        accumulator, at = RollupAccumulator(), time.time()
        for is_failed in [True] * failed + [False] * completed:
            accumulator.add_run_result(token.pk, at, is_failed=is_failed)
        if failed:
            keys = ("run_failed", "", "insufficient_credits", "", "")
            accumulator.add_totals(CauseRollup, token.pk, (at, at), *keys, count=failed)
        accumulator.save_rollups()
        frozen_clock.shift(60)
        RunSyncCheckpoint.objects.update(followed_at=timezone.now())
        detect_incidents()

    return ingest_minute


def test_failed_runs_open_incident_without_gateway(finish_runs, client_as_support):
    for _ in range(3):
        finish_runs(failed=5, completed=45)
    assert not Incident.objects.exists()

    finish_runs(failed=12)
    response = client_as_support.get(f"/incidents/{Incident.objects.get().pk}/")
    assert response.context["title"] == "Runs out of credits: checkout"
    assert response.context["headline"] == "checkout: 12 runs failed"
    assert response.context["report"].state == IncidentState.ONGOING
    assert "Add credits" in Alert.objects.get().body
    log_url = html.unescape(re.search(r'href="(/requests/\?[^"]+)"', response.text)[1])
    assert client_as_support.get(log_url).status_code == 200

    for _ in range(5):
        finish_runs(completed=3)
    assert Incident.objects.get().close_reason == CloseReason.STOPPED


def test_failed_runs_incident_ends_unobserved_without_run_history(finish_runs, frozen_clock):
    finish_runs(failed=12)
    frozen_clock.shift(30 * 60)
    detect_incidents()
    assert IncidentReport(Incident.objects.get()).state == IncidentState.UNOBSERVED

    frozen_clock.shift(40 * 60)
    detect_incidents()
    assert Incident.objects.get().close_reason == CloseReason.UNOBSERVED
