import time

import pytest
import requests

from dashboard.invites.jobs import sync_due_invitations, sync_invites, sync_organizations
from dashboard.invites.queries import read_invite_summary
from dashboard.invites.schedule import RESEND_ROUTE
from dashboard.nodaro.limits import INVITATIONS_ROUTE, FailureCause
from dashboard.traffic.ingest.batches import ingest_pending_batches

pytestmark = pytest.mark.postgresql


@pytest.fixture
def organization(frozen_clock, connected):
    organization = connected.add_organization("Acme")
    sync_invites()
    return organization


@pytest.fixture
def run_job(frozen_clock, sandbox):
    """Return a function that runs the job each second and returns the states that it listed."""

    def list_states():
        return [
            call.query["status"] for call in sandbox.find_calls("GET", "/v1/orgs/*/invitations")
        ]

    def run_for_seconds(seconds, on_second=lambda: None):
        call_count = len(list_states())
        for _ in range(seconds):
            on_second()
            frozen_clock.shift(1)
            sync_due_invitations()
        return list_states()[call_count:]

    return run_for_seconds


def get_remaining():
    return read_invite_summary().estimates[0].remaining


def test_invitations_accepted_outside_gateway_count_within_a_minute(organization, sandbox, run_job):
    sandbox.add_invitations(organization, 270)
    sandbox.add_invitations(organization, 60, accepted_at=time.time())

    assert run_job(59) == ["open"] * 3 + ["accepted", "revoked"]
    assert get_remaining() == 170


@pytest.mark.parametrize(("size", "status", "expected"), [(180, 429, 170), (20, 201, 150)])
def test_batch_through_gateway_triggers_sync(
    organization, frozen_clock, sandbox, gateway, size, status, expected
):
    sandbox.add_invitations(organization, 270)
    sandbox.add_invitations(organization, 60, accepted_at=time.time())
    frozen_clock.shift(3)

    response = requests.post(
        f"{gateway.url}/v1/orgs/{organization.id}/invitations",
        json={"emails": [f"new-{number}@example.com" for number in range(size)]},
        headers=sandbox.create_login_headers(),
        timeout=30,
    )
    gateway.flush_records()
    ingest_pending_batches()
    sync_due_invitations()

    assert (response.status_code, get_remaining()) == (status, expected)


@pytest.mark.parametrize(
    ("fields", "call_count"),
    [
        ({"route": RESEND_ROUTE, "status": 200}, 3),
        ({"route": INVITATIONS_ROUTE, "status": None}, 3),
        ({"route": INVITATIONS_ROUTE, "status": 401}, 0),
        ({"route": INVITATIONS_ROUTE, "status": 200, "method": "GET"}, 0),
        ({"route": INVITATIONS_ROUTE, "status": 201, "organization_id": "other"}, 0),
    ],
)
def test_only_possible_send_triggers_one_sync(organization, traffic, run_job, fields, call_count):
    traffic.send_requests(sent_at=time.time() + 0.5, **fields)
    traffic.flush_and_ingest()

    assert len(run_job(10)) == call_count


@pytest.mark.parametrize("accepted_count", [0, 1000])
def test_429_flood_causes_about_one_call_per_second(
    organization, sandbox, traffic, run_job, accepted_count
):
    sandbox.add_invitations(organization, accepted_count, accepted_at=time.time())
    sync_invites()

    def send_rejected_batch():
        traffic.send_requests(
            route=INVITATIONS_ROUTE,
            status=429,
            cause=FailureCause.INVITE_CAP,
            organization_id=organization.id,
        )
        traffic.flush_and_ingest()

    assert 20 <= len(run_job(30, send_rejected_batch)) <= 30


def test_forbidden_organization_is_retried_at_sync_interval(connected, run_job):
    connected.add_organization("Acme", role="member")
    sync_organizations()

    assert run_job(60) == ["open", "open"]
