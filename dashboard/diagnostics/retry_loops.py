"""Finds retry loops in one caller's requests to one path, ordered oldest first.

The log does not mark retries, and two run requests are indistinguishable. A loop is therefore
identified by its timing: sequential requests, each a regular delay after the previous failure.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise
from statistics import median

from dashboard.diagnostics.samples import (
    BACKOFF_SECONDS,
    JITTER_SECONDS,
    MAX_SEQUENTIAL_DELAY_SECONDS,
    RequestSample,
    RequestSamples,
    compute_delays,
)

type StatusPredicate = Callable[[int], bool]
type SuccessorPredicate = Callable[[RequestSample, RequestSample], bool]

MIN_LOOP_LENGTH = 4
MIN_BACKOFF_SCHEDULE_INTERVAL_SECONDS = 0.25
"""A shorter interval is not attributed to backoff retries that overlap a schedule."""


def find_retry_loops(
    samples: RequestSamples, is_failure: StatusPredicate, is_successor: SuccessorPredicate
) -> Iterator[RequestSamples]:
    intervals = [
        later.started_at - earlier.started_at
        for earlier, later in pairwise(samples)
        if earlier.succeeded and later.succeeded
    ]
    baseline_interval = median(intervals) if intervals else math.inf
    for sequence in find_failure_sequences(samples, is_failure, is_successor):
        for loop in _split_at_long_delays(sequence):
            if (
                len(loop) >= MIN_LOOP_LENGTH
                and _has_regular_delays(loop)
                and not _matches_baseline_interval(baseline_interval, loop, samples)
            ):
                yield loop


def find_failure_sequences(
    samples: RequestSamples, is_failure: StatusPredicate, is_successor: SuccessorPredicate
) -> Iterator[RequestSamples]:
    """Yield sequences of consecutive requests that failed with the same status."""
    for status, group in groupby(samples, key=lambda sample: sample.status):
        if is_failure(status):
            yield from split_into_sequences(list(group), is_successor)


def split_into_sequences(
    samples: RequestSamples, is_successor: SuccessorPredicate
) -> Iterator[RequestSamples]:
    """Yield sequences of two or more samples in which each pair satisfies `is_successor`."""
    breaks = [
        index for index, pair in enumerate(pairwise(samples), start=1) if not is_successor(*pair)
    ]
    for start, end in pairwise([0, *breaks, len(samples)]):
        if end - start > 1:
            yield samples[start:end]


def _split_at_long_delays(sequence: RequestSamples) -> Iterator[RequestSamples]:
    """Split at outlier delays, where the caller abandoned one request and started another."""
    max_delay = 4 * median(compute_delays(sequence)) + JITTER_SECONDS
    return split_into_sequences(
        sequence, lambda earlier, later: later.started_at - earlier.finished_at < max_delay
    )


def _has_regular_delays(sequence: RequestSamples) -> bool:
    """Return whether delays are constant, or double from too low an initial value.

    A stall can lengthen a delay but never shorten it, so only long outliers are tolerated.
    """
    delays = compute_delays(sequence)
    if all(1.8 * earlier < later < 2.2 * earlier for earlier, later in pairwise(delays)):
        return delays[0] < BACKOFF_SECONDS[0] - JITTER_SECONDS
    median_delay = median(delays)
    tolerance = 0.02 + median_delay / 20
    regular_count = sum(delay <= median_delay + tolerance for delay in delays)
    return min(delays) >= median_delay - 2 * tolerance and regular_count >= 0.8 * len(delays)


def _matches_baseline_interval(
    baseline_interval: float, loop: RequestSamples, samples: RequestSamples
) -> bool:
    """Return whether `loop` matches the caller's normal request rate, regardless of failures."""
    interval = (loop[-1].started_at - loop[0].started_at) / (len(loop) - 1)
    if median(compute_delays(loop)) < MAX_SEQUENTIAL_DELAY_SECONDS:
        return False  # Without a delay, latency sets the rate of successes and retries alike.
    index = bisect_left(samples, (loop[0].started_at,))
    if index and (previous := samples[index - 1]).succeeded:
        previous_interval = loop[0].started_at - previous.started_at
        return any(
            math.isclose(interval, expected, rel_tol=0.25)
            for expected in (baseline_interval, previous_interval)
        )
    if interval < MIN_BACKOFF_SCHEDULE_INTERVAL_SECONDS:
        return math.isclose(interval, baseline_interval, rel_tol=0.25)
    # In steady state, each new request can also add its backoff retries to the rate.
    return baseline_interval / (1.5 + len(BACKOFF_SECONDS)) < interval < baseline_interval * 1.25
