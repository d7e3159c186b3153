"""Tracks each token's rate-limit window from this gateway's traffic."""

import math
from collections import deque
from collections.abc import Callable, Sequence

from dashboard.gateway.request_queue import RequestQueue
from dashboard.nodaro import window
from dashboard.nodaro.window import CountedRequest, LimitStep
from dashboard.nodaro.window_builder import find_current_window
from dashboard.traffic.records import RequestRecord

MAX_TRACKED_ATTEMPTS = 400  # Over three windows at the highest limit.
TRACKER_TTL_SECONDS = 2 * window.WINDOW_SECONDS


class BudgetTracker:
    """The recent attempts and the request queue of one credential."""

    def __init__(self, prefix: str, get_limits: Callable[[], Sequence[LimitStep]] = tuple) -> None:
        self._get_limits = get_limits
        self.prefix = prefix
        self.active_request_count = 0
        """Requests that are in flight or queued."""
        self.queue = RequestQueue()
        self._verified_at = -math.inf
        self._window_end = 0.0
        self._observed_full_window = False
        self._in_flight: dict[int, CountedRequest] = {}
        self._attempts: deque[CountedRequest] = deque(maxlen=MAX_TRACKED_ATTEMPTS)
        # Separate, so that a flood of free responses cannot evict the counted attempts.
        self._ambiguous_attempts: deque[CountedRequest] = deque(maxlen=MAX_TRACKED_ATTEMPTS)

    def is_expired(self, now: float) -> bool:
        """Return whether the tracker can be evicted.

        The TTL applies only to credentials that Nodaro accepts, so invalid ones cannot accumulate.
        """
        return not self.active_request_count and now - self._verified_at >= TRACKER_TTL_SECONDS

    def shift_times(self, seconds: float) -> None:
        """Add `seconds` to every wall-clock time. The queue's times are monotonic."""

        def shift_attempt(attempt: CountedRequest) -> CountedRequest:
            responded_at = attempt.responded_at and attempt.responded_at + seconds
            return attempt._replace(sent_at=attempt.sent_at + seconds, responded_at=responded_at)

        self._verified_at += seconds
        self._window_end += seconds
        self._in_flight = {key: shift_attempt(attempt) for key, attempt in self._in_flight.items()}
        for attempts in (self._attempts, self._ambiguous_attempts):
            for _ in range(len(attempts)):
                attempts.append(shift_attempt(attempts.popleft()))

    def start_attempt(self, record: RequestRecord) -> None:
        self._in_flight[id(record)] = CountedRequest(record.sent_at)

    def finish_attempt(self, record: RequestRecord, now: float) -> None:
        del self._in_flight[id(record)]
        if record.status in (200, 202):
            self._verified_at = now
            self._attempts.append(CountedRequest(record.sent_at, now))
        elif record.is_over_budget:
            self._verified_at = now
            self._add_rate_limited_attempt(record, now)
        elif attempt := record.convert_to_attempt():
            if record.code:  # Nodaro authenticates a request before it can spend budget.
                self._verified_at = now
            (self._ambiguous_attempts if attempt.ambiguous else self._attempts).append(attempt)

    def get_window_end(self, now: float, *, stored_end: float) -> float:
        """Return the estimated end of the window that produced the latest 429.

        `stored_end`, from the database, lags, but it covers other gateways and direct runs.
        """
        is_stored_window_open = now < stored_end <= now + window.MAX_WINDOW_SPAN_SECONDS
        if is_stored_window_open and not self._observed_full_window:
            return stored_end
        return self._window_end

    def _add_rate_limited_attempt(self, record: RequestRecord, now: float) -> None:
        last = self._attempts[-1] if self._attempts else None
        # A repeated 429 within one window adds no information.
        if last and last.rate_limited and last.limit == record.limit and now < self._window_end:
            return
        self._attempts.append(CountedRequest(record.sent_at, now, True, record.limit))
        attempts = [*self._attempts, *self._ambiguous_attempts, *self._in_flight.values()]
        current = find_current_window(attempts, now=now, limits=self._get_limits())
        self._window_end = current.ends_at if current else now
        # A count above a lowered limit does not show that this gateway saw every request.
        self._observed_full_window = current is not None and (
            current.unexplained_at is None
            and current.accepted == (current.limit or current.accepted)
        )


def compute_retry_after(remaining_seconds: float) -> int:
    """Return the Retry-After value, with one second of margin for clock skew against Nodaro."""
    return min(math.ceil(remaining_seconds), window.WINDOW_SECONDS) + 1
