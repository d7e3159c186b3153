"""Recognizes open-loop clients, which send on their own schedule regardless of the responses."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, quantiles

from dashboard.diagnostics.samples import (
    MAX_SEQUENTIAL_DELAY_SECONDS,
    RequestSamples,
    compute_delays,
)

MIN_SPREAD_RATIO = 1.5
MIN_SPREAD_SECONDS = 0.0001
"""A smaller spread is rounding error."""
MAX_WORKER_COUNT = 128
MAX_DELAY_SPREAD_INTERVALS = 2
MAX_COMPARED_DELAYS = 1000


def is_timer_driven(samples: RequestSamples) -> bool:
    """Return whether request times are more regular than the delays after responses.

    The reverse holds for retries, because their delay starts at the response.
    """
    interval_spread = max(_compute_spread(_compute_intervals(samples)), MIN_SPREAD_SECONDS)
    return _compute_spread(compute_delays(samples)) > MIN_SPREAD_RATIO * interval_spread


def has_fixed_rate(samples: RequestSamples) -> bool:
    """Return whether requests start at even intervals, and not just upon the previous response."""
    intervals = _compute_intervals(samples)
    is_even = _compute_spread(intervals) < median(intervals) / 2
    is_sequential = all(delay >= 0 for delay in compute_delays(samples)) and (
        median(compute_delays(samples)) < MAX_SEQUENTIAL_DELAY_SECONDS
    )
    return is_even and (not is_sequential or is_timer_driven(samples))


def is_response_driven(samples: RequestSamples) -> bool:
    """Return whether a fixed number of workers explains the request times.

    With N workers, each response is followed by the Nth next request after a regular delay. With
    random arrivals, that delay has a spread of more than sqrt(N) mean intervals.
    """
    start_times = [sample.started_at for sample in samples]
    finish_times = sorted(sample.finished_at for sample in samples)
    mean_interval = (start_times[-1] - start_times[0]) / len(samples)
    step = math.ceil(len(samples) / MAX_COMPARED_DELAYS)
    for worker_count in range(1, min(MAX_WORKER_COUNT, len(samples) // 2) + 1):
        delays = [
            start_times[index + worker_count] - finish_times[index]
            for index in range(0, len(samples) - worker_count, step)
        ]
        max_spread = mean_interval * min(math.sqrt(worker_count) / 2, MAX_DELAY_SPREAD_INTERVALS)
        if median(delays) >= 0 and _compute_spread(delays) < max_spread:
            return True
    return False


def _compute_intervals(samples: RequestSamples) -> list[float]:
    return [later.started_at - earlier.started_at for earlier, later in pairwise(samples)]


def _compute_spread(values: Sequence[float]) -> float:
    """Return the interquartile range of `values`."""
    lower, _, upper = quantiles(values)
    return upper - lower
