import json
from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.account.models import Connection
from dashboard.account.restore import resume_timed_steps
from dashboard.audit.models import AuditEntry
from dashboard.tokens.errors import InvalidExpiryError, TokenExpiredError
from dashboard.tokens.jobs import disable_expired_tokens, sync_tokens
from dashboard.tokens.models import Token
from dashboard.tokens.services import disable_expired_token, enable_token, set_expiry

pytestmark = pytest.mark.postgresql


@pytest.fixture
def is_active_after(frozen_clock, token, actor):
    """Set an expiry 60 s ahead. Return a function that moves the clock and runs the job."""
    set_expiry(token=token, expires_at=timezone.now() + timedelta(seconds=60), actor=actor)

    def shift_and_run_job(seconds):
        frozen_clock.shift(seconds)
        disable_expired_tokens()
        return token.remote.is_active

    return shift_and_run_job


def list_expire_entries():
    entries = AuditEntry.objects.filter(action="token.expire").order_by("pk")
    return [(entry.actor_label, bool(entry.failure)) for entry in entries]


def test_job_disables_token_at_expiry_once(is_active_after):
    assert [is_active_after(59), is_active_after(1), is_active_after(60)] == [True, False, False]
    assert list_expire_entries() == [("Tokendeck", False)]


@pytest.mark.parametrize("method", ["GET", "PATCH"])
def test_job_retries_through_outage_and_audits_first_failure(is_active_after, connected, method):
    outage = connected.faults.return_error(method, "/v1/api-tokens*", 500)
    assert [is_active_after(60), is_active_after(30), is_active_after(30)] == [True] * 3
    assert Token.objects.get().expiry_failure.status == 500
    outage.clear()
    assert [is_active_after(29), is_active_after(1)] == [True, False]
    assert list_expire_entries() == [("Tokendeck", True), ("Tokendeck", False)]
    assert Token.objects.get().expiry_failure is None


def test_job_is_paused_and_listed_after_restore(is_active_after, client_as_admin, token, actor):
    Connection.objects.update(timed_steps_paused=True)
    assert is_active_after(60)
    assert f"Disable {token.label}, which expires at" in client_as_admin.get("/restore/").text
    page = client_as_admin.get(f"/tokens/{token.pk}/").text
    assert "It is not disabled yet." in page
    resume_timed_steps(actor=actor)
    assert not is_active_after(0)


def test_enable_token_requires_moving_expiry(is_active_after, token, actor):
    is_active_after(60)
    with pytest.raises(TokenExpiredError):
        enable_token(token=token, actor=actor)
    assert AuditEntry.objects.first().failure.expires_at == token.expires_at
    set_expiry(token=token, expires_at=None, actor=actor)
    assert not token.remote.is_active
    enable_token(token=token, actor=actor)
    assert is_active_after(60)


def test_expired_token_enabled_at_nodaro_is_disabled_again(is_active_after, connected, token):
    is_active_after(60)
    connected.update_token(token.remote, is_active=True)
    sync_tokens()
    assert not is_active_after(1)


def test_disable_expired_token_rereads_moved_expiry(is_active_after, frozen_clock, token, actor):
    frozen_clock.shift(60)
    stale_instance = Token.objects.get()
    set_expiry(token=token, expires_at=timezone.now() + timedelta(days=1), actor=actor)
    disable_expired_token(stale_instance)
    assert token.remote.is_active


@pytest.mark.parametrize("days", [-1, 0, 3700])
def test_set_expiry_rejects_time_out_of_range(frozen_clock, token, actor, days):
    with pytest.raises(InvalidExpiryError):
        set_expiry(token=token, expires_at=timezone.now() + timedelta(days=days), actor=actor)


def test_status_json_has_expiry(is_active_after, token, run_command):
    [status] = json.loads(run_command("status", "--json"))["tokens"]
    assert status["expires_at"][:19] == token.expires_at.isoformat()[:19]
