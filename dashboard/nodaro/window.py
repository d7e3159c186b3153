"""The window rule: a token's budget resets 60 s after the request that opened its window.

Times are epoch seconds.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

WINDOW_SECONDS = 60
CLOCK_TOLERANCE_SECONDS = 2
"""The maximum difference between our timestamp for a request and Nodaro's."""
MAX_WINDOW_SPAN_SECONDS = WINDOW_SECONDS + CLOCK_TOLERANCE_SECONDS


class CountedRequest(NamedTuple):
    """A request that counts against the budget."""

    sent_at: float
    responded_at: float | None = None
    """None until there is a response. Such a request counts as accepted."""
    rate_limited: bool = False
    limit: int | None = None
    """The limit reported by a 429. A HEAD response reports none."""
    ambiguous: bool = False
    """Whether Nodaro sends this response both before and after its budget check."""
    counted: bool = True
    """Whether an ambiguous request is assumed to count, until a 429 shows otherwise."""


class LimitStep(NamedTuple):
    since: float
    limit: int


@dataclass(slots=True, kw_only=True)
class RateLimitWindow:
    opened_at: float
    ends_at: float
    accepted: int = 0
    last_accepted_at: float | None = None
    confirmed: bool = False
    """Whether the start is known from a 429 or an idle minute, rather than assumed."""
    rate_limited_at: float | None = None
    """When the window's first 429 was received. None if it has remaining capacity."""
    limit: int | None = None
    """The effective limit, if a 429 reported it and it has not been raised since."""
    unexplained_at: float | None = None
    """When a 429 was received that the observed requests do not account for."""

    @property
    def used(self) -> int:
        """The request count. A limit reported by a 429 takes precedence over a lower count."""
        return max(self.accepted, self.limit or 0)


def count_rate_limited(demand: Iterable[float], *, limit: int) -> int:
    """Return how many requests would get a 429 at `limit`. `demand` is ascending send times."""
    ends_at, used, rate_limited_count = float("-inf"), 0, 0
    for sent_at in demand:
        if sent_at >= ends_at:
            ends_at, used = sent_at + WINDOW_SECONDS, 0
        used += 1
        rate_limited_count += used > limit
    return rate_limited_count
