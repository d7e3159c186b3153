"""The smoothing queue: holds rate-limited requests and releases them when budget is available.

The oldest request is released first, as a probe. If Nodaro accepts it, the others follow.
All times are monotonic seconds.
"""

import asyncio
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import count

from dashboard.nodaro import window
from dashboard.traffic.records import NotQueuedReason

MAX_QUEUED_BODY_BYTES = 1024 * 1024
MAX_QUEUE_LENGTH = 360
MAX_QUEUE_BYTES = 32 * 1024 * 1024
PROBE_INTERVAL_SECONDS = 1
# A probe with no response by then counts as accepted: a run with ?wait=true responds late.
PROBE_TIMEOUT_SECONDS = 2

_sequence_numbers = count()


@dataclass(order=True, slots=True, kw_only=True)
class QueuedRequest:
    """A queue entry. It is ordered by `sequence_number`, so it keeps its position on a retry."""

    sequence_number: int = field(default_factory=_sequence_numbers.__next__)
    deadline: float
    body_bytes: int
    released: asyncio.Event = field(default_factory=asyncio.Event)
    is_last_attempt: bool = False
    not_queued_reason: NotQueuedReason | None = None
    """Why the queue last rejected the request, or released it for its last attempt."""


class RequestQueue:
    """The queued requests of one token, oldest first."""

    def __init__(self) -> None:
        self.requests: list[QueuedRequest] = []
        self._blocked_until = 0.0
        self._configured_limit = self._effective_limit = 1
        self._probe: QueuedRequest | None = None
        self._probed_at = 0.0

    def try_enqueue(self, request: QueuedRequest) -> bool:
        """Add `request`. Return False if the queue is full or it would miss its deadline."""
        if request.is_last_attempt:
            return False
        index = bisect_left(self.requests, request)
        if self._estimate_release_time(index) > request.deadline:
            request.not_queued_reason = NotQueuedReason.WAIT_TOO_LONG
            return False
        if len(self.requests) >= MAX_QUEUE_LENGTH or (
            request.body_bytes + sum(queued.body_bytes for queued in self.requests)
            > MAX_QUEUE_BYTES
        ):
            request.not_queued_reason = NotQueuedReason.QUEUE_FULL
            return False
        request.released.clear()
        self.requests.insert(index, request)
        return True

    def handle_rate_limit(
        self, request: QueuedRequest, *, window_end: float, limit: int, now: float
    ) -> None:
        """Block the queue until `window_end`, because `request` received a budget 429."""
        self._blocked_until = window_end
        self._effective_limit = max(limit, 1)
        if not self.requests:
            self._probed_at = now
        self.remove_request(request, accepted=False)

    def remove_request(self, request: QueuedRequest, *, accepted: bool) -> None:
        """Remove `request`. If it is the probe and was `accepted`, release the next batch."""
        index = bisect_left(self.requests, request)
        if index < len(self.requests) and self.requests[index] is request:
            del self.requests[index]
        if request is self._probe:
            self._probe = None
            if accepted:
                self._release_batch()

    def release_due(self, now: float, configured_limit: int) -> None:
        """Release a probe if one is due, and every request that would miss its deadline."""
        self._configured_limit = configured_limit
        if self._probe and now - self._probed_at >= PROBE_TIMEOUT_SECONDS:
            self.remove_request(self._probe, accepted=True)
            self._probed_at = now
        if self.requests and not self._probe and now - self._probed_at >= PROBE_INTERVAL_SECONDS:
            was_limit_raised = self._configured_limit > self._effective_limit
            if was_limit_raised or now >= self._blocked_until:
                self._probe, self._probed_at = self.requests[0], now
                self._probe.released.set()
        for index, request in reversed(list(enumerate(self.requests))):
            release_time = max(now, self._estimate_release_time(index))
            if request is not self._probe and release_time > request.deadline:
                self._release_for_last_attempt(request, NotQueuedReason.WAIT_TOO_LONG)

    def release_all(self, reason: NotQueuedReason) -> None:
        for request in self.requests.copy():
            self._release_for_last_attempt(request, reason)

    def _estimate_release_time(self, index: int) -> float:
        return self._blocked_until + index // self._effective_limit * window.WINDOW_SECONDS

    def _release_batch(self) -> None:
        """Release the rest of one window's budget. Only the next 429 blocks the queue again."""
        self._blocked_until = 0
        batch_size = self._configured_limit - 1
        batch, self.requests = self.requests[:batch_size], self.requests[batch_size:]
        for request in batch:
            request.released.set()

    def _release_for_last_attempt(self, request: QueuedRequest, reason: NotQueuedReason) -> None:
        self.remove_request(request, accepted=False)
        request.is_last_attempt, request.not_queued_reason = True, reason
        request.released.set()
