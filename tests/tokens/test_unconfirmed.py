"""Changes that Nodaro applies after our timeout, or never."""

import pytest

from dashboard.audit.actors import Actor
from dashboard.audit.models import AuditEntry
from dashboard.nodaro import transport
from dashboard.tokens import services
from dashboard.tokens.errors import ChangeUnconfirmedError
from dashboard.tokens.jobs import settle_overdue_changes, sync_tokens
from dashboard.tuning.services import set_limit
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql
TOKEN_PATH = "/v1/api-tokens/*"


def list_limit_entries():
    entries = AuditEntry.objects.filter(action="token.limit").order_by("pk")
    return [(entry.actor_label, entry.old, entry.new, bool(entry.failure)) for entry in entries]


@pytest.fixture
def send_unconfirmed_limit(frozen_clock, connected, token, actor):
    def send_limit():
        connected.faults.return_edge_error("PATCH", TOKEN_PATH, 504, times=1)
        with pytest.raises(ChangeUnconfirmedError):
            set_limit(token=token, limit=60, actor=actor)

    return send_limit


def test_patch_applied_after_timeout_is_audited_once_as_the_admin(
    connected, token, actor, monkeypatch
):
    monkeypatch.setattr(transport, "READ_TIMEOUT_SECONDS", 1)
    connected.faults.delay_request("PATCH", TOKEN_PATH, 2)
    with pytest.raises(ChangeUnconfirmedError):
        set_limit(token=token, limit=60, actor=actor, reason="Launch")
    wait_until(lambda: token.remote.rate_limit == 60)
    sync_tokens()
    assert list_limit_entries() == [(actor.name, 30, 60, False)]
    assert AuditEntry.objects.first().reason == "Launch"
    assert token.limit_changes.get().actor_name == actor.name


def test_late_change_keeps_its_actor_across_other_changes(
    send_unconfirmed_limit, connected, token, actor
):
    send_unconfirmed_limit()
    sync_tokens()
    set_limit(token=token, limit=90, actor=Actor("person", "other@example.com"))
    connected.update_token(token.remote, rate_limit=60)
    sync_tokens()
    assert list_limit_entries() == [
        ("other@example.com", 30, 90, False),
        (actor.name, 90, 60, False),
    ]


def test_late_deletion_is_audited_once_as_the_admin(connected, token, actor):
    connected.faults.drop_connection("DELETE", TOKEN_PATH)
    with pytest.raises(ChangeUnconfirmedError):
        services.delete_token(token=token, actor=actor)
    connected.delete_token(token.remote)
    sync_tokens()
    entry = AuditEntry.objects.get(action="token.delete")
    assert (entry.actor_name, entry.failure) == (actor.name, None)


def test_successful_retry_is_audited_once(send_unconfirmed_limit, frozen_clock, token, actor):
    send_unconfirmed_limit()
    send_unconfirmed_limit()
    set_limit(token=token, limit=60, actor=actor)
    frozen_clock.shift(300)
    settle_overdue_changes()
    assert list_limit_entries() == [(actor.name, 30, 60, False)]


def test_unapplied_change_fails_only_after_timeout_and_sync(
    send_unconfirmed_limit, frozen_clock, connected, token, actor
):
    send_unconfirmed_limit()
    frozen_clock.shift(299)
    settle_overdue_changes()
    frozen_clock.shift(1)
    outage = connected.faults.drop_connection("GET", "/v1/api-tokens")
    settle_overdue_changes()
    assert list_limit_entries() == []
    outage.clear()
    settle_overdue_changes()
    connected.update_token(token.remote, rate_limit=60)
    sync_tokens()
    assert list_limit_entries() == [(actor.name, 30, 60, True), ("Found at Nodaro", 30, 60, False)]


def test_pages_show_unconfirmed_change(send_unconfirmed_limit, client_as_admin, token):
    send_unconfirmed_limit()
    for url in (f"/tokens/{token.pk}/", "/audit/"):
        assert "A change to checkout is unconfirmed." in client_as_admin.get(url).text
