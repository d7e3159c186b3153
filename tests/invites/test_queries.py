import time
from datetime import timedelta

import pytest
import requests
from django.core.management import call_command
from django.utils import timezone

from dashboard.invites.formatting import NoEstimatesReason
from dashboard.invites.jobs import sync_invites
from dashboard.invites.queries import read_invite_summary
from dashboard.nodaro.limits import INVITATIONS_ROUTE, FailureCause
from dashboard.status.notes import InviteNoteKind, iter_invite_notes
from dashboard.traffic.ingest.batches import ingest_pending_batches

HOUR = 3600

pytestmark = pytest.mark.usefixtures("connected")


@pytest.fixture
def organization(sandbox):
    return sandbox.add_organization("Acme")


def sync_and_read_estimate():
    sync_invites()
    [estimate] = read_invite_summary().estimates
    return estimate


@pytest.mark.postgresql
def test_estimate_counts_all_states_in_past_day_across_pages(sandbox, organization):
    now = time.time()
    sandbox.invitations_page_size = 40
    sandbox.add_invitations(organization, 120, at=now - 20 * HOUR)
    sandbox.add_invitations(organization, 20, at=now - HOUR, accepted_at=now)
    sandbox.add_invitations(organization, 7, at=now - HOUR, revoked_at=now)
    sandbox.add_invitations(organization, 3, at=now - 90 * HOUR, sent_at=now - HOUR)
    sandbox.add_invitations(organization, 60, at=now - 25 * HOUR)

    estimate = sync_and_read_estimate()

    assert (estimate.remaining, estimate.release.count) == (350, 120)
    assert 0 <= estimate.release.at.timestamp() - (now + 4 * HOUR) <= 60


def test_estimate_reports_full_batch_time_when_few_remain(sandbox, organization):
    sandbox.add_invitations(organization, 25, at=time.time() - 23 * HOUR)
    sandbox.add_invitations(organization, 400, at=time.time() - 2 * HOUR)

    estimate = sync_and_read_estimate()
    release_note, batch_note = iter_invite_notes(estimate)

    assert (release_note.kind, release_note.params["count"]) == (InviteNoteKind.NEXT_RELEASE, 25)
    assert (batch_note.kind, batch_note.params["size"]) == (InviteNoteKind.FULL_BATCH, 200)
    assert str(release_note).startswith("25 more become available at")
    assert str(batch_note).startswith("A full batch of 200 is available from")
    assert round((estimate.full_batch_at - estimate.release.at) / timedelta(hours=1)) == 21


def test_invitation_accepted_between_syncs_counts_once(sandbox, organization):
    [invitation] = sandbox.add_invitations(organization, 1)
    assert sync_and_read_estimate().remaining == 499

    invitation.accepted_at = time.time()

    assert sync_and_read_estimate().remaining == 499


def test_sync_stores_no_invitee_email(sandbox, organization, capsys):
    [invitation] = sandbox.add_invitations(organization, 1)
    sync_invites()

    call_command("dumpdata")

    stored = capsys.readouterr().out
    assert invitation.id in stored
    assert invitation.email not in stored


def test_estimate_is_unknown_with_reason_for_insufficient_role(sandbox):
    sandbox.add_organization("Acme", role="member")

    estimate = sync_and_read_estimate()

    assert estimate.remaining is None
    assert estimate.unknown_reason.error_code == "insufficient_role"
    assert "owners and admins" in str(estimate.unknown_reason)


@pytest.mark.parametrize(
    ("edition", "reason"),
    [("cloud", NoEstimatesReason.NO_MEMBERSHIP), ("business", NoEstimatesReason.UNSUPPORTED)],
)
def test_summary_reports_empty_reason(sandbox, edition, reason):
    sandbox.edition = edition
    sync_invites()

    assert read_invite_summary().empty_reason == reason


def test_sync_keeps_organizations_when_lookup_fails(sandbox, organization):
    sync_invites()
    sandbox.organizations_unavailable = True

    assert sync_and_read_estimate().name == "Acme"


def test_estimate_is_kept_and_marked_stale_in_outage(sandbox, organization, time_machine):
    sandbox.add_invitations(organization, 5)
    assert not sync_and_read_estimate().is_stale

    sandbox.stop()
    time_machine.move_to(timezone.now() + timedelta(seconds=61))
    estimate = sync_and_read_estimate()

    assert (estimate.remaining, estimate.is_stale) == (495, True)


def test_gateway_429_overrides_local_count(sandbox, organization, gateway):
    sandbox.add_invitations(organization, 10)
    sync_invites()
    sandbox.add_invitations(organization, 400)

    response = requests.post(
        f"{gateway.url}/v1/orgs/{organization.id}/invitations",
        json={"emails": [f"{number}@example.com" for number in range(100)]},
        headers=sandbox.create_login_headers(),
        timeout=30,
    )
    gateway.flush_records()
    ingest_pending_batches()

    [estimate] = read_invite_summary().estimates
    assert response.status_code == 429
    assert estimate.rate_limited_at is not None
    assert estimate.remaining is None
    assert "just rejected a batch" in str(estimate.unknown_reason)
    assert sync_and_read_estimate().remaining == 90


def test_429_bounds_estimate_that_sync_does_not_explain(frozen_clock, organization, traffic):
    traffic.send_requests(
        route=INVITATIONS_ROUTE,
        status=429,
        cause=FailureCause.INVITE_CAP,
        organization_id=organization.id,
    )
    traffic.flush_and_ingest()
    frozen_clock.shift(1)

    assert sync_and_read_estimate().remaining == 199
