from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from django.db import connection
from django.utils import timezone

from dashboard.core import leases
from dashboard.core.models import Lease
from dashboard.tokens.models import Workflow
from tests.waiting import wait_until

pytestmark = [pytest.mark.postgresql, pytest.mark.usefixtures("database")]


def test_lease_is_exclusive_and_extendable_by_holder():
    assert leases.acquire_lease("job", holder="a", ttl_seconds=60)
    assert not leases.acquire_lease("job", holder="b", ttl_seconds=60)
    assert leases.acquire_lease("job", holder="a", ttl_seconds=60)
    assert leases.acquire_lease("another job", holder="b", ttl_seconds=60)


def test_expired_lease_is_reacquired_and_stale_release_ignored(time_machine):
    leases.acquire_lease("job", holder="a", ttl_seconds=60)
    time_machine.move_to(timezone.now() + timedelta(seconds=61))

    assert leases.acquire_lease("job", holder="b", ttl_seconds=60)
    leases.release_lease("job", holder="a")
    assert not leases.acquire_lease("job", holder="c", ttl_seconds=60)


def test_hold_lease_excludes_others_and_releases_on_error():
    with pytest.raises(leases.LeaseUnavailableError), leases.hold_lease("edit"):  # noqa: SIM117
        with leases.hold_lease("edit"):
            pass

    assert leases.acquire_lease("edit", holder="next", ttl_seconds=60)


def test_concurrent_acquire_succeeds_once():
    barrier = Barrier(8)

    def try_acquire(holder):
        barrier.wait()
        try:
            return leases.acquire_lease("job", holder=holder, ttl_seconds=60)
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as executor:
        assert sum(executor.map(try_acquire, "abcdefgh")) == 1


def test_hold_lease_renews_until_block_exits(time_machine, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_INTERVAL_SECONDS", 0.01)

    with leases.hold_lease("edit"):
        time_machine.move_to(timezone.now() + timedelta(hours=1))
        wait_until(Lease.objects.filter(expires_at__gt=timezone.now()).exists)

        assert not leases.acquire_lease("edit", holder="other", ttl_seconds=60)


@pytest.mark.parametrize("lost_name", ["outer", "inner"])
def test_hold_lease_stops_holder_after_failed_renewal(monkeypatch, lost_name):
    monkeypatch.setattr(leases, "RENEW_INTERVAL_SECONDS", 0.01)

    def is_stopped():
        try:
            leases.require_held_leases()
        except leases.LeaseLostError:
            return True
        return False

    with leases.hold_lease("outer"), leases.hold_lease("inner"):
        assert not is_stopped()
        Lease.objects.filter(name=lost_name).update(holder="other")
        wait_until(is_stopped)

    assert Lease.objects.get().holder == "other"


def test_hold_lease_rejects_write_only_once_expired_lease_is_taken(time_machine):
    with leases.hold_lease("edit"):
        time_machine.move_to(timezone.now() + timedelta(hours=1))
        Workflow.objects.create(nodaro_id="first")

        time_machine.move_to(timezone.now() + timedelta(hours=1))
        assert leases.acquire_lease("edit", holder="other", ttl_seconds=60)
        with pytest.raises(leases.LeaseLostError):
            Workflow.objects.create(nodaro_id="second")

    assert Workflow.objects.get().pk == "first"
