"""Distinguishes a retry loop from consecutive 429s of independent requests.

The two look alike until each independent request is retried after its own backoff.
"""

from bisect import bisect_left

from dashboard.diagnostics.samples import (
    BACKOFF_SECONDS,
    JITTER_SECONDS,
    MAX_SEQUENTIAL_DELAY_SECONDS,
    RequestSample,
    RequestSamples,
    compute_delays,
)
from dashboard.nodaro import window

MAX_BURST_SECONDS = 15


def get_decision_time(loop: RequestSamples) -> float:
    """Return the time by which independent requests would have been retried."""
    reference = loop[-1] if _is_burst(loop) else loop[0]
    return reference.finished_at + reference.required_delay + 2 * JITTER_SECONDS


def are_independent_requests(loop: RequestSamples, samples: RequestSamples) -> bool:
    return (
        _has_backoff_retries(loop, samples)
        or _has_retries_after_delay(loop, samples)
        or _is_retry_burst(loop, samples)
    )


def _has_backoff_retries(loop: RequestSamples, samples: RequestSamples) -> bool:
    """Return whether `loop` is a burst that recurs one backoff interval earlier or later."""

    def has_matching_retry(sample: RequestSample) -> bool:
        retry_times = [
            at
            for backoff in BACKOFF_SECONDS
            for at in (sample.finished_at + backoff, sample.started_at - backoff)
        ]
        return any(
            _list_other_samples(loop, samples, at - JITTER_SECONDS, at + JITTER_SECONDS)
            for at in retry_times
        )

    return _is_burst(loop) and 2 * sum(map(has_matching_retry, loop)) >= len(loop)


def _has_retries_after_delay(loop: RequestSamples, samples: RequestSamples) -> bool:
    """Return whether many requests, not from one sequential worker, follow Retry-After's expiry."""
    retry_times = _list_retry_times(loop)
    if not retry_times:
        return False
    start, end = min(retry_times) - JITTER_SECONDS, max(retry_times) + JITTER_SECONDS
    others = _list_other_samples(loop, samples, start, end)
    is_one_worker = len(others) > 3 and all(
        0 <= delay < MAX_SEQUENTIAL_DELAY_SECONDS for delay in compute_delays(others)
    )
    return 2 * len(others) >= len(loop) and (_is_burst(loop) or not is_one_worker)


def _is_retry_burst(loop: RequestSamples, samples: RequestSamples) -> bool:
    """Return whether `loop` coincides with the Retry-After expiry of as many earlier 429s."""
    start, end = loop[0].started_at - JITTER_SECONDS, loop[-1].started_at + JITTER_SECONDS
    if end - start > 3:
        return False
    earlier = _list_other_samples(
        loop, samples, start - window.WINDOW_SECONDS - window.CLOCK_TOLERANCE_SECONDS, start
    )
    return sum(start < at < end for at in _list_retry_times(earlier)) >= len(loop)


def _is_burst(loop: RequestSamples) -> bool:
    return loop[-1].started_at - loop[0].started_at < MAX_BURST_SECONDS


def _list_retry_times(samples: RequestSamples) -> list[float]:
    return [sample.finished_at + sample.retry_after for sample in samples if sample.retry_after]


def _list_other_samples(
    loop: RequestSamples, samples: RequestSamples, start: float, end: float
) -> RequestSamples:
    """Return the samples from `start` to `end` that precede or follow `loop`."""
    period = samples[bisect_left(samples, (start,)) : bisect_left(samples, (end,))]
    return [
        sample
        for sample in period
        if not loop[0].started_at <= sample.started_at <= loop[-1].started_at
    ]
