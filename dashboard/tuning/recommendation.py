"""Limit recommendations, derived from the replay of a token's demand and its latest 429s."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from math import ceil, inf

from dashboard.nodaro.window import WINDOW_SECONDS
from dashboard.tokens.validation import MAX_LIMIT, MAX_TOKENS, MIN_LIMIT
from dashboard.tuning.models import DemandReplay

# A burst on an idle token waits for one whole window. The rest is margin for the retries.
SUGGESTED_QUEUE_SECONDS = WINDOW_SECONDS + 5
HEADROOM_FACTOR = 1.2
LIMIT_ROUNDING_STEP = 5
MIN_OBSERVATION_PERIOD = timedelta(days=3)


class LimitRecommendationKind(StrEnum):
    KEEP = "keep"
    RAISE = "raise"
    LOWER = "lower"
    SPREAD = "spread"
    SLOW_DOWN = "slow_down"  # Even `MAX_TOKENS` tokens are not enough.
    SMOOTHED = "smoothed"  # Bursts exceed the limit, but smoothing queues them.


@dataclass(frozen=True, kw_only=True)
class LimitRecommendation:
    replay: DemandReplay | None
    """None until the background job has replayed the token's first requests."""
    limit: int
    """The limit to evaluate: the usual limit during a temporary raise."""
    rate_limited_at: datetime | None = None
    """The time of the latest 429, if it is recent."""
    recent_demand: int = 0
    """The requests per minute around that 429, which `replay` may not include yet."""
    enforced_limit: int = 0
    """The limit reported by that 429."""
    changed_at: datetime | None = None
    max_queue_seconds: int = 0
    has_unobserved_traffic: bool = False
    """Whether some traffic is missing from both the gateway and run history."""

    @property
    def rate_limited_count(self) -> int:
        return int(self.replay.rate_limited_counts[self._limit_index]) if self.replay else 0

    @property
    def required_limit(self) -> int | None:
        """Return the lowest limit with no 429s, or None if even `MAX_LIMIT` has some."""
        replayed_limit = self._replayed_limit
        if replayed_limit is None or self.recent_demand > MAX_LIMIT:
            return None
        return max(replayed_limit, self.recent_demand)

    @property
    def is_based_on_recent_demand(self) -> bool:
        """Return whether `recent_demand` exceeds both the limit and the replayed demand."""
        return self.recent_demand > max(self.limit, self._replayed_limit or self.recent_demand)

    @property
    def is_mostly_run_history(self) -> bool:
        return self.replay is not None and self.replay.runs > self.replay.requests

    @property
    def underestimates_demand(self) -> bool:
        """Return whether the limit was reached by demand that the replay does not include."""
        if self.is_mostly_run_history:
            return self.required_limit is None or self.required_limit >= self.limit
        enforced_limit = max(self.enforced_limit, self.replay.enforced_limit if self.replay else 0)
        return not self.rate_limited_count and enforced_limit >= self.limit

    @property
    def kind(self) -> LimitRecommendationKind:
        if not (
            self.rate_limited_count or self.is_based_on_recent_demand or self.underestimates_demand
        ):
            return (
                LimitRecommendationKind.LOWER
                if self._can_be_lowered()
                else LimitRecommendationKind.KEEP
            )
        if self.required_queue_seconds and self.required_queue_seconds <= self.max_queue_seconds:
            return LimitRecommendationKind.SMOOTHED
        if self.required_limit and self.limit < MAX_LIMIT:
            return LimitRecommendationKind.RAISE
        return (
            LimitRecommendationKind.SPREAD
            if self.recommended_token_count <= MAX_TOKENS
            else LimitRecommendationKind.SLOW_DOWN
        )

    @property
    def is_urgent(self) -> bool:
        return self.kind in (LimitRecommendationKind.RAISE, LimitRecommendationKind.SPREAD)

    @property
    def needs_capacity(self) -> bool:
        """Return whether demand exceeds what the limit and smoothing allow."""
        return self.is_urgent or self.kind == LimitRecommendationKind.SLOW_DOWN

    @property
    def recommended_limit(self) -> int | None:
        """Return the limit to offer, or None if it should not change."""
        match self.kind:
            case LimitRecommendationKind.KEEP | LimitRecommendationKind.SLOW_DOWN:
                return None
            case LimitRecommendationKind.LOWER:
                return add_headroom(self.peak)
            case _:
                candidate = add_headroom(max(self.required_limit or MAX_LIMIT, self.limit))
                return candidate if candidate > self.limit else None

    @property
    def peak(self) -> int:
        """Return the peak requests per window in the past 30 days."""
        return max(self.required_limit or MAX_LIMIT, self.replay.month_peak if self.replay else 0)

    @property
    def recommended_token_count(self) -> int:
        replayed_count = (self.replay.tokens_needed or MAX_TOKENS + 1) if self.replay else 0
        return max(replayed_count, ceil(self.recent_demand / MAX_LIMIT), 2)

    @property
    def required_queue_seconds(self) -> int | None:
        """Return the queue time that avoids all 429s, if bursty demand fits on average."""
        is_outdated = self.recent_demand > (self._replayed_limit or inf) * HEADROOM_FACTOR
        if not self.replay or is_outdated or self.is_mostly_run_history:
            return None
        return self.replay.queue_seconds[self._limit_index] or None

    @property
    def recommended_queue_seconds(self) -> int | None:
        """Return the maximum queue time to offer, if smoothing would eliminate the 429s."""
        if not self.required_queue_seconds or self.required_queue_seconds <= self.max_queue_seconds:
            return None
        return max(self.required_queue_seconds, SUGGESTED_QUEUE_SECONDS)

    @property
    def _replayed_limit(self) -> int | None:
        """Return the lowest limit with no 429s in `replay`, or None if there is none."""
        counts = self.replay.rate_limited_counts if self.replay else [0]
        return counts.index(0) + MIN_LIMIT if 0 in counts else None

    @property
    def _limit_index(self) -> int:
        return min(self.limit, MAX_LIMIT) - MIN_LIMIT

    def _can_be_lowered(self) -> bool:
        if not self.replay:
            return False
        # An earlier, lower limit may have suppressed the observed demand.
        since = max(filter(None, [self.replay.known_since, self.changed_at]))
        has_enough_history = self.replay.computed_at - since >= MIN_OBSERVATION_PERIOD
        is_underused = add_headroom(self.peak) <= self.limit / 2
        return has_enough_history and is_underused and not self.has_unobserved_traffic


def add_headroom(required_limit: int) -> int:
    return min(
        ceil(required_limit * HEADROOM_FACTOR / LIMIT_ROUNDING_STEP) * LIMIT_ROUNDING_STEP,
        MAX_LIMIT,
    )
