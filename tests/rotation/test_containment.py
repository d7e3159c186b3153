"""A leaked token is disabled whichever lease or database lock is held."""

import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.utils import timezone

from dashboard.account.client import get_connected_api
from dashboard.account.models import Connection
from dashboard.core import leases, lock_timeout
from dashboard.core.models import Lease
from dashboard.rotation import errors, services
from dashboard.rotation.jobs import contain_leaks
from dashboard.rotation.models import Rotation
from dashboard.tokens import mirror
from dashboard.tokens.queries import get_token_audit_entries


@contextmanager
def fail_writes_as_full():
    def reject_write(execute, sql, *args):
        if sql.startswith(leases.WRITE_STATEMENTS):
            raise OperationalError("database or disk is full")
        return execute(sql, *args)

    with connection.execute_wrapper(reject_write):
        yield


@contextmanager
def hold_write_lock():
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as writer:
        writer.execute("BEGIN IMMEDIATE")
        with lock_timeout.limit_lock_wait():
            yield


@pytest.fixture(params=[fail_writes_as_full, hold_write_lock])
def block_writes(request, monkeypatch):
    monkeypatch.setattr(lock_timeout, "LOCK_TIMEOUT_MILLISECONDS", 10)
    return request.param


def acquire_both_leases():
    for name in ("rotations", "tokens"):
        assert leases.acquire_lease(name, holder="other", ttl_seconds=leases.LEASE_TTL_SECONDS)


def list_audit_entries(token):
    return list(get_token_audit_entries([token]).order_by("pk").values_list("action", "actor_name"))


@pytest.mark.postgresql
def test_report_leak_disables_and_audits_while_both_leases_are_held(frozen_clock, token, actor):
    earlier_entries = list_audit_entries(token)
    acquire_both_leases()

    rotation = services.report_leak(token=token, actor=actor)

    assert not token.remote.is_active
    assert not rotation.old.is_active
    assert list_audit_entries(token) == [
        *earlier_entries,
        ("rotation.leak", actor.name),
        ("token.disable", actor.name),
    ]


def test_contain_leaks_retries_while_both_leases_are_held(
    frozen_clock, connected, token, run_command
):
    acquire_both_leases()
    connected.faults.return_error("PATCH", "/v1/api-tokens*", times=1)
    with pytest.raises(errors.LeakNotContainedError):
        run_command("rotate", "checkout", "--leaked")

    contain_leaks()

    assert not token.remote.is_active
    assert Rotation.objects.get().failure is None


def test_stale_token_list_does_not_enable_leaked_token(token, actor):
    with mirror.acquire_tokens_lease() as api:
        stale_tokens = api.list_tokens()
        services.report_leak(token=token, actor=actor)
        mirror.store_token_list(stale_tokens)

    assert not Rotation.objects.get().old.is_active


def test_tokens_lease_holder_makes_no_call_after_losing_lease(frozen_clock, connected, token):
    with mirror.acquire_tokens_lease() as api:
        frozen_clock.shift(leases.LEASE_TTL_SECONDS)
        Lease.objects.filter(name="tokens").update(holder="other")
        with pytest.raises(leases.LeaseLostError):
            api.delete_token(token.nodaro_id)

    assert len(get_connected_api().list_tokens()) == 1


@pytest.mark.parametrize("login_seconds", [3600, -1])
def test_rotate_leaked_disables_without_writes(token, run_command, block_writes, login_seconds):
    Connection.objects.update(expires_at=timezone.now() + timedelta(seconds=login_seconds))

    with block_writes(), pytest.raises(errors.LeakNotRecordedError):
        run_command("rotate", "checkout", "--leaked")

    assert not token.remote.is_active


@pytest.mark.parametrize("elapsed_seconds", [0, 16 * 60])
def test_leak_page_disables_without_writes(
    frozen_clock, token, client_as_admin, block_writes, elapsed_seconds
):
    frozen_clock.shift(elapsed_seconds)

    with block_writes():
        response = client_as_admin.post(f"/rotations/leak/{token.pk}/", {"reason": "In a log"})

    assert "is disabled at Nodaro, but this could not be recorded" in response.text
    assert "In a log" in response.text
    assert not token.remote.is_active


def test_leak_page_reports_failed_disable_without_writes(connected, token, client_as_admin):
    connected.stop()

    with fail_writes_as_full():
        page = client_as_admin.post(f"/rotations/leak/{token.pk}/").text

    assert "so it is not retried" in page
    assert "may still work" in page


def list_calls_since(sandbox, start_index):
    return [(call.method, call.body) for call in sandbox.find_calls("*", "*")[start_index:]]


def test_leak_page_sends_disable_as_first_call(connected, token, client_as_admin):
    call_count = len(connected.find_calls("*", "*"))

    client_as_admin.post(f"/rotations/leak/{token.pk}/")

    assert list_calls_since(connected, call_count)[0] == ("PATCH", {"isActive": False})


@pytest.mark.parametrize(
    ("field", "seconds_since_sync"), [("name", 0), ("prefix", 600), ("nodaro_id", 600)]
)
def test_rotate_leaked_sends_disable_as_first_call(
    connected, token, run_command, field, seconds_since_sync
):
    synced_at = timezone.now() - timedelta(seconds=seconds_since_sync)
    Connection.objects.update(last_success_at=synced_at)
    call_count = len(connected.find_calls("*", "*"))

    run_command("rotate", getattr(token, field), "--leaked")

    assert list_calls_since(connected, call_count)[0] == ("PATCH", {"isActive": False})


def test_rotate_leaked_with_stale_mirror_resolves_name_at_nodaro(connected, token, run_command):
    token.remote.name = "renamed"
    leaked_token = connected.add_token("checkout")
    Connection.objects.update(last_success_at=timezone.now() - timedelta(minutes=10))

    run_command("rotate", "checkout", "--leaked")

    assert leaked_token not in connected.tokens.values()
    assert token.remote.is_active
