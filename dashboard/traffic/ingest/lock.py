"""The lock that serializes writes to the request log, the windows and the rollups."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from dashboard.traffic.models import IngestLock


@contextmanager
def acquire_ingest_lock() -> Iterator[None]:
    """Open a transaction that holds the ingest lock until it ends."""
    with transaction.atomic():
        IngestLock.objects.select_for_update().get_or_create(pk=1)
        yield
