"""Estimation of requests per minute from ascending arrival times, in epoch seconds."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from dashboard.nodaro.window import WINDOW_SECONDS

MIN_STEADY_SECONDS = 10
MIN_STEADY_REQUESTS = 6
INTERVAL_COUNT = 4
MAX_INTERVAL_DEVIATION = 0.5
MIN_RATE_INCREASE_FACTOR = 1.25


def estimate_requests_per_minute(arrival_times: Sequence[float], *, now: float) -> int:
    """Return the peak count in 60 s, or the projected rate of newer steady traffic if higher."""
    return max(_count_peak(arrival_times, WINDOW_SECONDS), _project_rate(arrival_times, now))


def _count_peak(arrival_times: Sequence[float], seconds: float) -> int:
    return max(
        (
            bisect_left(arrival_times, at + seconds) - index
            for index, at in enumerate(arrival_times)
        ),
        default=0,
    )


def _project_rate(arrival_times: Sequence[float], now: float) -> int:
    """Return the rate of steady traffic that began within 60 s and continues at `now`, or 0."""
    durations = range(WINDOW_SECONDS, MIN_STEADY_SECONDS, -1)
    seconds = next((each for each in durations if _is_steady(arrival_times, each, now)), None)
    if seconds in (None, WINDOW_SECONDS):
        return 0
    start_index = bisect_right(arrival_times, now - seconds)
    earlier, recent = arrival_times[:start_index], arrival_times[start_index:]
    elapsed_seconds = recent[-1] - recent[0]
    # A batch that already occurred at this rate ended within 60 s, so its count is known.
    is_recurring = len(recent) < MIN_RATE_INCREASE_FACTOR * _count_peak(earlier, seconds)
    if elapsed_seconds < MIN_STEADY_SECONDS or is_recurring:
        return 0
    # Add the delay after the last arrival. Weighting by length ignores delays within a burst.
    delay = sum((second - first) ** 2 for first, second in pairwise(recent)) / elapsed_seconds
    return round(len(recent) * WINDOW_SECONDS / (elapsed_seconds + delay))


def _is_steady(arrival_times: Sequence[float], seconds: int, now: float) -> bool:
    """Return whether the `seconds` before `now` divide into intervals with similar counts."""
    indexes = [
        bisect_right(arrival_times, now - seconds * remaining / INTERVAL_COUNT)
        for remaining in range(INTERVAL_COUNT, -1, -1)
    ]
    request_count = indexes[-1] - indexes[0]
    mean = request_count / INTERVAL_COUNT
    return request_count >= MIN_STEADY_REQUESTS and all(
        abs(end - start - mean) <= MAX_INTERVAL_DEVIATION * mean for start, end in pairwise(indexes)
    )
