"""Reconstruction of a token's 60-second windows from its requests.

Windows are recomputed from scratch in send order, because a running counter is incorrect when
responses arrive late or out of order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from dashboard.nodaro.limit_history import LimitHistory
from dashboard.nodaro.window import (
    CLOCK_TOLERANCE_SECONDS,
    MAX_WINDOW_SPAN_SECONDS,
    WINDOW_SECONDS,
    CountedRequest,
    LimitStep,
    RateLimitWindow,
)

WINDOW_EXTENSION_SECONDS = 0.5
"""The extension of a window that is past its expected end but still returns 429s."""


def compute_windows(
    requests: Iterable[CountedRequest],
    *,
    limits: Sequence[LimitStep] = (),
    after: RateLimitWindow | None = None,
    observed_since: float = float("inf"),
) -> list[RateLimitWindow]:
    """Return the windows that contain `requests`, oldest first.

    `limits` is the token's saved limit over time, oldest first. `after` is the window before the
    first request, and `observed_since` is the time since which every request was observed.
    """
    sorted_requests = sorted(
        requests, key=lambda request: (_get_effective_time(request), request.rate_limited)
    )
    if not sorted_requests:
        return []
    builder = _WindowBuilder(
        LimitHistory(limits), after, observed_since, now=_get_effective_time(sorted_requests[-1])
    )
    for request in sorted_requests:
        if request.rate_limited:
            builder.add_rate_limited(request)
        else:
            builder.add_accepted(request)
    return builder.windows[builder.first_index :]


def find_current_window(
    requests: Iterable[CountedRequest], *, now: float, limits: Sequence[LimitStep] = ()
) -> RateLimitWindow | None:
    """Return the window that is open at `now`, if any."""
    windows = compute_windows(requests, limits=limits)
    return windows[-1] if windows and now < windows[-1].ends_at else None


def _get_effective_time(request: CountedRequest) -> float:
    """Return the send time of an accepted request, or the response time of a 429."""
    return (request.responded_at if request.rate_limited else None) or request.sent_at


@dataclass(slots=True, eq=False)
class _Entry:
    """A request that was not rate limited, and the window that it is assumed to count in."""

    sent_at: float
    ambiguous: bool
    window: RateLimitWindow | None = None

    def assign_window(self, window: RateLimitWindow | None) -> None:
        if self.window:
            self.window.accepted -= 1
        self.window = window
        if window:
            window.accepted += 1
            window.last_accepted_at = self.sent_at


class _WindowBuilder:
    def __init__(
        self, limits: LimitHistory, after: RateLimitWindow | None, observed_since: float, now: float
    ) -> None:
        self.limits = limits
        self.observed_since = observed_since
        self.now = now
        self.windows = [replace(after)] if after else []
        self.first_index = len(self.windows)
        self.entries: list[_Entry] = []
        self.in_flight: list[_Entry] = []  # The recent entries with no response.
        self.assumed: list[_Entry] = []  # The ambiguous entries that count in the last window.
        self.last_ambiguous_at = float("-inf")

    def add_accepted(self, request: CountedRequest) -> None:
        sent_at, has_response = request.sent_at, request.responded_at is not None
        window = self.windows[-1] if self.windows else None
        is_in_flight = not has_response and self.now - sent_at < CLOCK_TOLERANCE_SECONDS
        if (
            window
            and window.rate_limited_at
            and is_in_flight
            and sent_at < window.ends_at + WINDOW_EXTENSION_SECONDS
        ):
            return  # This request will most likely get a 429.
        self.entries.append(entry := _Entry(sent_at, request.ambiguous))
        if request.ambiguous:
            self.last_ambiguous_at = sent_at
        if not request.counted:
            return
        if window is None or sent_at >= window.ends_at:
            window = self._open_window(sent_at)
        elif window.rate_limited_at is not None:
            if request.ambiguous:
                return
            if self._was_limit_raised(window, sent_at):
                window.rate_limited_at = window.limit = None
            elif has_response:
                window = self._open_window(sent_at)
            else:
                return
        self._count_entry(entry, window)
        if is_in_flight:
            self.in_flight.append(entry)

    def add_rate_limited(self, request: CountedRequest) -> None:
        responded_at = _get_effective_time(request)
        window = self._find_window(request.sent_at)
        limit = (
            request.limit
            or (window and window.limit)
            or self.limits.infer_enforced(responded_at, window.accepted if window else 0)
        )
        if window and limit:
            self._drop_overflow(window, limit)
        if window and window.rate_limited_at is not None and window.limit == limit:
            pass
        elif limit and (full_window := self._find_full_window(window, limit, responded_at)):
            window = full_window
            window.unexplained_at = None
        else:
            window = window or self._open_window(request.sent_at)
            window.confirmed, window.unexplained_at = False, responded_at if limit else None
        window.rate_limited_at = window.rate_limited_at or responded_at
        window.limit = limit or None
        if window is self.windows[-1]:
            window.ends_at = max(window.ends_at, responded_at + WINDOW_EXTENSION_SECONDS)

    def _count_entry(self, entry: _Entry, window: RateLimitWindow) -> None:
        entry.assign_window(window)
        if entry.ambiguous:
            self.assumed.append(entry)
        # A window cannot exceed the limit, so an ambiguous request in excess of it was free.
        if (
            self.assumed
            and 0 < self.limits.get_max(window.opened_at, entry.sent_at) < window.accepted
        ):
            self.assumed.pop().assign_window(None)

    def _drop_overflow(self, window: RateLimitWindow, limit: int) -> None:
        """Remove in-flight requests in excess of `limit`, which are about to get 429s too."""
        while window.accepted > limit and self.in_flight and self.in_flight[-1].window is window:
            self.in_flight.pop().assign_window(None)

    def _open_window(self, at: float) -> RateLimitWindow:
        last = self.windows[-1] if self.windows else None
        idle_since = self.observed_since
        is_aligned = False
        if last:
            idle_since = max(idle_since, last.last_accepted_at or last.opened_at)
            is_aligned = last.confirmed and last.ends_at >= min(
                self.observed_since, at - CLOCK_TOLERANCE_SECONDS
            )
            last.ends_at = min(last.ends_at, at)
        confirmed = at - self.last_ambiguous_at >= WINDOW_SECONDS and (
            is_aligned or at - idle_since >= WINDOW_SECONDS
        )
        self.assumed = []
        self.windows.append(
            RateLimitWindow(opened_at=at, ends_at=at + WINDOW_SECONDS, confirmed=confirmed)
        )
        return self.windows[-1]

    def _find_window(self, sent_at: float) -> RateLimitWindow | None:
        """Return the window that a 429 belongs to. Near a boundary, choose the fuller one."""
        if not self.windows:
            return None
        *earlier, last = self.windows[-2:]
        if (
            earlier
            and last.rate_limited_at is None
            and sent_at < last.opened_at + CLOCK_TOLERANCE_SECONDS
        ):
            previous = earlier[0]
            is_full = (
                previous.rate_limited_at is not None
                and sent_at < previous.ends_at + CLOCK_TOLERANCE_SECONDS
            )
            # Ambiguous requests may have filled `last` while `previous` was assumed to be open.
            may_be_full = not previous.confirmed and self.last_ambiguous_at >= previous.opened_at
            if is_full and not may_be_full and last.accepted <= (previous.limit or 0) / 2:
                return previous
        return last if sent_at < last.opened_at + MAX_WINDOW_SPAN_SECONDS else None

    def _find_full_window(
        self, window: RateLimitWindow | None, limit: int, responded_at: float
    ) -> RateLimitWindow | None:
        """Return the window in which the observed requests reach `limit`, if any."""
        if window and limit < window.accepted <= self.limits.get_max(
            window.opened_at, responded_at
        ):
            return window  # The limit was lowered, which changes neither the count nor the start.
        since = responded_at - MAX_WINDOW_SPAN_SECONDS
        recent = list(takewhile(lambda entry: entry.sent_at >= since, reversed(self.entries)))
        # An ambiguous request can also have shifted the start of the windows after its own.
        if self.last_ambiguous_at > since - 2 * WINDOW_SECONDS:
            return self._resolve_ambiguous(window, recent, limit)
        if window and window.accepted == limit:
            window.confirmed = True
            return window
        counted = [entry for entry in recent if entry.window][:limit]
        # Requests that filled an earlier window cannot have filled this one too.
        if len(counted) < limit or any(
            (earlier.limit or 0) >= limit
            and counted[-1].sent_at + CLOCK_TOLERANCE_SECONDS < earlier.ends_at
            for earlier in self.windows[-3:-1]
        ):
            return None
        return self._rebuild_window(counted, confirmed=True)

    def _resolve_ambiguous(
        self, window: RateLimitWindow | None, recent: list[_Entry], limit: int
    ) -> RateLimitWindow | None:
        """Fill a window with `limit` of the `recent` entries, which are newest first.

        Those that certainly count in `window` come first, then the newest: a late estimate of the
        start keeps Retry-After sufficient.
        """
        certain = {
            entry for entry in recent if window and entry.window is window and not entry.ambiguous
        }
        selected = sorted(recent, key=lambda entry: entry not in certain)[:limit]
        if len(selected) < limit:
            return None
        started_at = min(entry.sent_at for entry in selected)
        if any(
            earlier is not window
            and earlier.confirmed
            and earlier.limit
            and started_at + CLOCK_TOLERANCE_SECONDS < earlier.ends_at
            for earlier in self.windows[-3:]
        ):
            return None
        confirmed = bool(window and window.confirmed and window.opened_at == started_at)
        for entry in recent:
            if entry.ambiguous and entry.window is window:
                entry.assign_window(None)
        return self._rebuild_window(selected, confirmed=confirmed)

    def _rebuild_window(self, entries: list[_Entry], *, confirmed: bool) -> RateLimitWindow:
        """Move `entries` into one new last window, and return it."""
        entries = sorted(entries, key=lambda entry: entry.sent_at)
        opened_at = entries[0].sent_at
        window = RateLimitWindow(
            opened_at=opened_at, ends_at=opened_at + WINDOW_SECONDS, confirmed=confirmed
        )
        for entry in entries:
            if source := entry.window:
                source.rate_limited_at = source.limit = source.unexplained_at = None
            entry.assign_window(window)
        while len(self.windows) > self.first_index and (
            self.windows[-1].opened_at > opened_at or not self.windows[-1].used
        ):
            self.windows.pop()
        if self.windows:
            self.windows[-1].ends_at = min(self.windows[-1].ends_at, opened_at)
        self.assumed = [entry for entry in entries if entry.ambiguous]
        self.windows.append(window)
        return window

    def _was_limit_raised(self, full_window: RateLimitWindow, at: float) -> bool:
        if (
            full_window.limit is None
            or at > full_window.opened_at + WINDOW_SECONDS - CLOCK_TOLERANCE_SECONDS / 2
        ):
            return False
        return self.limits.may_have_risen(at, enforced=full_window.limit, above=full_window.used)
