"""The limits of a loop that follows a cursor."""

import time
from collections.abc import Iterator

from dashboard.nodaro.errors import PaginationLimitError

MAX_PAGE_COUNT = 200
PAGINATION_TIMEOUT_SECONDS = 120.0


def limit_pages() -> Iterator[None]:
    """Yield once for each page that may be fetched, then raise `PaginationLimitError`."""
    deadline = time.monotonic() + PAGINATION_TIMEOUT_SECONDS
    for _ in range(MAX_PAGE_COUNT):
        yield
        if time.monotonic() >= deadline:
            break
    raise PaginationLimitError
