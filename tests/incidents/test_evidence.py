import pytest

from dashboard.alerts.models import Alert
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import CloseReason, Incident, IncidentState
from dashboard.incidents.report import IncidentReport
from dashboard.traffic.ingest.attribution import attribute_pending_credentials
from tests.incidents.test_failure_classes import (
    FAILURES,
    NO_CREDITS,
    SERVER_ERROR,
    format_failure_id,
)

pytestmark = pytest.mark.postgresql

INVALID_TOKEN = {"status": 401, "cause": "dead_token", "code": ""}


def get_budget_incident():
    return Incident.objects.get(cause="token_budget")


@pytest.mark.parametrize("failure", [*FAILURES[-6:], INVALID_TOKEN], ids=format_failure_id)
def test_masked_429_incident_stays_open_until_requests_get_through(
    simulation, traffic, create_local_token, failure
):
    token = create_local_token()
    simulation.overload_token(token)

    simulation.run_minutes(8, lambda: traffic.send_requests(token, times=3, **failure))
    assert IncidentReport(get_budget_incident()).state == IncidentState.UNOBSERVED

    simulation.overload_token(token, 1)
    simulation.run_minutes(5, lambda: traffic.send_requests(token))
    incident = get_budget_incident()
    assert (incident.count, incident.close_reason) == (36, CloseReason.STOPPED)
    assert len(incident.masked_periods) == 1


def test_429_incident_ends_unobserved_if_caller_stops_during_outage(
    simulation, traffic, create_local_token
):
    token = create_local_token()
    simulation.overload_token(token)
    simulation.clock.shift(-50)
    traffic.send_requests(token, times=5, **SERVER_ERROR)

    simulation.run_minutes(66)

    assert get_budget_incident().close_reason == CloseReason.UNOBSERVED
    assert Alert.objects.get(kind="closed").severity == "warning"


def test_429_incident_closes_despite_failures_that_do_not_mask_it(
    simulation, traffic, create_local_token
):
    token, other = create_local_token(), create_local_token()
    simulation.overload_token(token)

    def send_traffic():
        traffic.send_requests(token, times=5, **NO_CREDITS)
        traffic.send_requests(token, **SERVER_ERROR)
        traffic.send_requests(other, times=20, **SERVER_ERROR)

    simulation.run_minutes(5, send_traffic)

    assert get_budget_incident().close_reason == CloseReason.STOPPED


@pytest.mark.parametrize("mask", [SERVER_ERROR, {"status": 429, "cause": "token_budget"}])
def test_masked_402_incident_stays_open(simulation, traffic, create_local_token, mask):
    token = create_local_token()
    traffic.send_requests(token)
    simulation.run_minutes(1, lambda: traffic.send_requests(token, times=20, **NO_CREDITS))

    simulation.run_minutes(8, lambda: traffic.send_requests(token, times=3, **mask))

    assert Incident.objects.get(cause="out_of_credits").closed_at is None


@pytest.mark.parametrize(("unattributed_minutes", "attributed_minutes"), [(2, 2), (9, 2), (2, 0)])
def test_429s_before_token_sync_make_one_incident(
    simulation,
    traffic,
    create_local_token,
    client_as_support,
    unattributed_minutes,
    attributed_minutes,
):
    def send_429s():
        fields = {"credential": "new", "prefix": "ndr_0001", "code": "rate_limited"}
        traffic.send_requests(times=12, status=429, cause="token_budget", **fields)

    simulation.run_minutes(unattributed_minutes, send_429s)
    token = create_local_token()
    attribute_pending_credentials()
    detect_incidents()
    simulation.run_minutes(attributed_minutes, send_429s)
    simulation.run_minutes(5)

    incident, expected_count = (
        Incident.objects.get(),
        12 * (unattributed_minutes + attributed_minutes),
    )
    assert incident.token == token
    assert [alert.title.split(". ")[1] for alert in Alert.objects.order_by("pk")] == [
        "Unattributed ndr_0001…: 24 requests rate limited",
        f"checkout: {expected_count} requests rate limited",
    ]
    [caller] = IncidentReport(incident).callers
    assert (caller.token, caller.request_count) == (token, expected_count)
    assert client_as_support.get(f"/incidents/{incident.pk}/").status_code == 200
