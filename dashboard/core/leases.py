"""Leases: cross-process locks that expire if their holder crashes."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import Error, connection
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.core import clock
from dashboard.core.errors import TokendeckError
from dashboard.core.models import Lease

LEASE_TTL_SECONDS = 15  # The maximum time that a crashed holder blocks others.
RENEW_INTERVAL_SECONDS = 3
RETRY_INTERVAL_SECONDS = 0.05
WRITE_STATEMENTS = ("INSERT", "UPDATE", "DELETE")


class LeaseUnavailableError(TokendeckError):
    """Another holder has the lease."""

    code = "lease_unavailable"
    message = _("Another change is in progress. Try again in a moment.")


class LeaseLostError(TokendeckError):
    """The holder could not renew its lease, so another process may have it."""

    code = "lease_lost"
    message = _("The change was stopped because its lock could not be renewed. Try again.")


@dataclass
class LeaseHandle:
    """A holder's view of its lease. `valid_until` is None until acquired and after a failure."""

    name: str
    holder: str
    ttl_seconds: float
    valid_until: datetime | None = None

    def try_acquire(self) -> bool:
        expires_at = timezone.now() + timedelta(seconds=self.ttl_seconds)
        is_held = acquire_lease(self.name, holder=self.holder, ttl_seconds=self.ttl_seconds)
        self.valid_until = expires_at if is_held else None
        return is_held

    def try_renew(self) -> bool:
        """Extend the lease, unless another holder has acquired it in the meantime."""
        expires_at = timezone.now() + timedelta(seconds=self.ttl_seconds)
        is_held = False
        with suppress(Error):
            row = Lease.objects.filter(name=self.name, holder=self.holder)
            is_held = bool(row.update(expires_at=expires_at))
        self.valid_until = expires_at if is_held else None
        return is_held

    def require_held(self) -> None:
        """Raise `LeaseLostError` if the lease is in doubt and one more renewal fails."""
        ttl = timedelta(seconds=self.ttl_seconds)
        renewed_at = self.valid_until - ttl if self.valid_until else None
        if not clock.is_recent(renewed_at, ttl * 2 / 3) and not self.try_renew():
            raise LeaseLostError


_held_leases: ContextVar[tuple[LeaseHandle, ...]] = ContextVar("held_leases", default=())


def generate_holder_id() -> str:
    return uuid.uuid4().hex


def acquire_lease(name: str, *, holder: str, ttl_seconds: float) -> bool:
    """Acquire a free or expired lease, or extend `holder`'s own. Return whether it is held."""
    now = timezone.now()
    values = {"holder": holder, "expires_at": now + timedelta(seconds=ttl_seconds)}
    max_ttl = timedelta(seconds=max(ttl_seconds, LEASE_TTL_SECONDS))
    is_expired = clock.build_due_filter("expires_at", max_delay=max_ttl)
    available = Lease.objects.filter(Q(holder=holder) | is_expired, name=name)
    if available.update(**values):
        return True
    Lease.objects.bulk_create([Lease(name=name, **values)], ignore_conflicts=True)
    return Lease.objects.filter(name=name, holder=holder).exists()


def release_lease(name: str, *, holder: str) -> None:
    Lease.objects.filter(name=name, holder=holder).delete()


@contextmanager
def hold_lease(name: str, *, timeout_seconds: float = 0) -> Iterator[None]:
    """Hold and renew a lease for the duration of a block. Call this outside any transaction.

    Raise `LeaseUnavailableError` if it cannot be acquired within `timeout_seconds`. If it is
    lost, the block's next database write or `require_held_leases` call raises `LeaseLostError`.
    """
    lease = LeaseHandle(name, generate_holder_id(), LEASE_TTL_SECONDS)
    deadline = time.monotonic() + timeout_seconds
    while not lease.try_acquire():
        if time.monotonic() >= deadline:
            raise LeaseUnavailableError
        time.sleep(RETRY_INTERVAL_SECONDS)
    done = threading.Event()
    threading.Thread(target=_renew_until_done, args=(lease, done), daemon=True).start()
    try:
        require_held_leases()  # An enclosing lease may have been lost during the wait.
        with enforce_lease(lease):
            yield
    finally:
        done.set()
        with suppress(Error):  # An unreleased lease expires.
            release_lease(name, holder=lease.holder)


@contextmanager
def enforce_lease(lease: LeaseHandle) -> Iterator[None]:
    """Reject this thread's database writes in the block once `lease` is lost."""

    def check_before_write(execute: Callable[..., Any], sql: str, *args: Any) -> Any:
        # A nested holder may still store the result of its call, such as a refreshed login.
        is_innermost = _held_leases.get()[-1] is lease
        is_write = sql.lstrip().startswith(WRITE_STATEMENTS)
        if is_innermost and is_write and f'"{Lease._meta.db_table}"' not in sql:
            lease.require_held()
        return execute(sql, *args)

    held_leases = (*_held_leases.get(), lease)
    with _held_leases.set(held_leases), connection.execute_wrapper(check_before_write):
        yield


def require_held_leases() -> None:
    """Raise `LeaseLostError` if this thread lost a lease. Call it before any external effect."""
    for lease in _held_leases.get():
        lease.require_held()


def _renew_until_done(lease: LeaseHandle, done: threading.Event) -> None:
    while not done.wait(RENEW_INTERVAL_SECONDS):
        lease.try_renew()
        connection.close()
