"""State that all the requests of one gateway process share."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from django.db import connection

from dashboard.core import clock
from dashboard.gateway.budgets import BudgetTracker
from dashboard.gateway.config_cache import ConfigCache, SmoothingConfig
from dashboard.gateway.transport.upstream_client import UpstreamClient
from dashboard.traffic.recorder import RequestRecorder
from dashboard.traffic.records import NotQueuedReason


class GatewayState:
    """Implements `ServerHooks`, through which the server starts and stops its components."""

    def __init__(self, *, fingerprint: Callable[[bytes], str], upstream: UpstreamClient) -> None:
        self.fingerprint = fingerprint
        self.upstream = upstream
        self.config = ConfigCache()
        self.recorder = RequestRecorder()
        self._trackers: dict[str, BudgetTracker] = {}
        self._steps = clock.StepDetector()
        self._is_draining = False

    def read_time(self) -> float:
        """Return epoch seconds, after moving every tracker across any step of the clock."""
        if step_seconds := self._steps.poll_step():
            for tracker in self._trackers.values():
                tracker.shift_times(step_seconds)
        return time.time()

    def get_budget_tracker(self, credential: str, prefix: str) -> BudgetTracker:
        if not (tracker := self._trackers.get(credential)):
            get_limits = partial(self.config.get_limit_steps, credential, prefix)
            tracker = self._trackers[credential] = BudgetTracker(prefix, get_limits)
        return tracker

    def get_reset_seconds(self, credential: str) -> float:
        """Return the seconds until the end of the window that produced the latest 429."""
        now, stored_end = self.read_time(), self.config.window_ends.get(credential, 0)
        return self._trackers[credential].get_window_end(now, stored_end=stored_end) - now

    def get_smoothing_config(self, credential: str, prefix: str) -> SmoothingConfig | None:
        """Return None if the token has smoothing off, or the gateway is shutting down."""
        return None if self._is_draining else self.config.get_smoothing_config(credential, prefix)

    def get_no_smoothing_reason(self) -> NotQueuedReason:
        """Return why `get_smoothing_config` returned None."""
        return (
            NotQueuedReason.GATEWAY_STOPPING if self._is_draining else NotQueuedReason.SMOOTHING_OFF
        )

    def on_startup(self) -> None:
        self.upstream.open_pool()
        self.config.start_reloading()
        self.recorder.start_writer()

    def on_tick(self) -> None:
        """Evict expired trackers, release the requests that are due, and publish queue lengths."""
        self.recorder.interruptions.record_tick()
        now = self.read_time()
        queue_lengths = {}
        for credential, tracker in list(self._trackers.items()):
            if tracker.is_expired(now):
                del self._trackers[credential]
            elif smoothing := self.get_smoothing_config(credential, tracker.prefix):
                tracker.queue.release_due(clock.read_monotonic(), smoothing.rate_limit)
            else:
                tracker.queue.release_all(self.get_no_smoothing_reason())
            if tracker.queue.requests:
                queue_lengths[credential] = len(tracker.queue.requests)
        self.recorder.queued_counts = queue_lengths

    def on_drain(self) -> None:
        """Release every queued request, so that each one receives Nodaro's response."""
        self._is_draining = True
        self.on_tick()

    async def on_shutdown(self) -> None:
        await self.upstream.close_pool()
        await asyncio.to_thread(self._stop_database_threads)

    def _stop_database_threads(self) -> None:
        self.recorder.close()
        self.config.stop_reloading()
        connection.close()
