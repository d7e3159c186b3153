"""The session's last authentication time, which sensitive changes require to be recent."""

import time
from datetime import timedelta

from django.http import HttpRequest

from dashboard.core import clock
from dashboard.core.periods import from_epoch

MAX_AUTHENTICATION_AGE_SECONDS = 15 * 60
AUTHENTICATED_AT_SESSION_KEY = "signed_in_at"
CLOCK_OFFSET_SESSION_KEY = "signed_in_clock_offset"


def set_authenticated_at(request: HttpRequest, timestamp: float | None = None) -> None:
    request.session[AUTHENTICATED_AT_SESSION_KEY] = time.time() if timestamp is None else timestamp
    request.session[CLOCK_OFFSET_SESSION_KEY] = {
        clock.get_monotonic_clock_id(): clock.read_clock_offset()
    }


def is_recently_authenticated(request: HttpRequest) -> bool:
    authenticated_at: float = request.session.get(AUTHENTICATED_AT_SESSION_KEY, 0)
    offset = clock.read_clock_offset()
    # The offsets are comparable only on the machine that handled the sign-in.
    stored_offsets = request.session.get(CLOCK_OFFSET_SESSION_KEY, {})
    step_back_seconds = max(stored_offsets.get(clock.get_monotonic_clock_id(), offset) - offset, 0)
    max_age = timedelta(seconds=MAX_AUTHENTICATION_AGE_SECONDS)
    return clock.is_recent(from_epoch(authenticated_at - step_back_seconds), max_age)
