"""A short database lock timeout, for work that must not wait for another writer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection

LOCK_TIMEOUT_MILLISECONDS = 1000
PAGE_LOCK_TIMEOUT_MILLISECONDS = 500  # For the optional writes of a page view.


@contextmanager
def limit_lock_wait(milliseconds: int | None = None) -> Iterator[None]:
    """Make a blocked statement fail after `milliseconds`, or `LOCK_TIMEOUT_MILLISECONDS`."""
    previous_milliseconds = _swap_lock_timeout(milliseconds or LOCK_TIMEOUT_MILLISECONDS)
    try:
        yield
    finally:
        _swap_lock_timeout(previous_milliseconds)


def _swap_lock_timeout(milliseconds: int) -> int:
    """Set this thread's lock timeout, and return the previous one."""
    database: Any = connection
    if connection.vendor == "postgresql":  # The backend sends it with each query.
        previous_milliseconds = database.lock_timeout_milliseconds
        database.lock_timeout_milliseconds = milliseconds
    else:
        with connection.cursor() as cursor:
            [previous_milliseconds] = cursor.execute("PRAGMA busy_timeout").fetchone()
            cursor.execute(f"PRAGMA busy_timeout = {milliseconds}")
    return int(previous_milliseconds)
