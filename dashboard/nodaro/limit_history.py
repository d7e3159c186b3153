"""The limits that Nodaro may have enforced for a token, given those that were saved."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import takewhile

LIMIT_PROPAGATION_SECONDS = 60
"""The maximum delay before a changed limit takes effect."""
SYNC_DELAY_SECONDS = 20
"""The maximum delay between a change made directly at Nodaro and our timestamp for it."""


class LimitHistory:
    def __init__(self, steps: Sequence[tuple[float, int]]) -> None:
        """`steps` are each limit's start in epoch seconds and its value, oldest first."""
        self._steps = steps

    def get_max(self, start: float, end: float) -> int:
        """Return the highest limit possibly enforced from `start` to `end`, or 0 if unknown."""
        return max(self._list_possible(start, end), default=0)

    def infer_enforced(self, at: float, accepted: int) -> int:
        """Return the limit of a 429 that reports none, after `accepted` requests. 0 if unknown."""
        reached = [limit for limit in self._list_possible(at, at) if limit <= accepted]
        return max(reached or self._list_saved(at, at), default=0)

    def may_have_risen(self, at: float, *, enforced: int, above: int) -> bool:
        """Return whether a limit over `above` may have replaced the limit `enforced` by `at`."""
        possible = self._list_possible(at, at)
        first_index = possible.index(enforced) if enforced in possible else 0
        return max(possible[first_index:], default=0) > above

    def _list_possible(self, start: float, end: float) -> list[int]:
        return self._list_saved(start - LIMIT_PROPAGATION_SECONDS, end + SYNC_DELAY_SECONDS)

    def _list_saved(self, start: float, end: float) -> list[int]:
        first_index = max(bisect_left(self._steps, (start,)) - 1, 0)
        steps = takewhile(lambda step: step[0] <= end, self._steps[first_index:])
        return [limit for _, limit in steps]
