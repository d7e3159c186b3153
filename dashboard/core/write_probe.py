"""A test of whether the database accepts writes."""

from django.utils import timezone

from dashboard.core import leases
from dashboard.core.lock_timeout import limit_lock_wait
from dashboard.core.models import Lease

WRITE_PROBE_LEASE = "write probe"


def probe_write() -> None:
    """Commit a change to one row, or raise the database's error within the short lock timeout."""
    row = Lease(WRITE_PROBE_LEASE, leases.generate_holder_id(), timezone.now())
    with limit_lock_wait():
        Lease.objects.bulk_create(
            [row], update_conflicts=True, unique_fields=["name"], update_fields=["holder"]
        )
