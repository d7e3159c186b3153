"""Detects ineffective retries in one caller's requests to one route, ordered oldest first."""

from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import median, median_low

from dashboard.diagnostics import independent_requests
from dashboard.diagnostics.fixed_rate import has_fixed_rate, is_response_driven, is_timer_driven
from dashboard.diagnostics.retry_loops import (
    find_failure_sequences,
    find_retry_loops,
    split_into_sequences,
)
from dashboard.diagnostics.samples import (
    JITTER_SECONDS,
    FindingEvidence,
    RequestSample,
    RequestSamples,
    compute_delays,
    group_by_path,
)

MIN_RETRIES = 9
MIN_DELAY_SECONDS = 0.1
"""A shorter delay counts as none."""

MIN_STORM_REQUESTS = 1000
MIN_STORM_REQUESTS_PER_SECOND = 20
MIN_STORM_SECONDS = 15

BODY_INDEPENDENT_STATUSES = frozenset({403, 404, 410})
"""Statuses that depend only on the path, not on the request body."""


def detect_early_retries(samples: RequestSamples, *, now: float) -> FindingEvidence | None:
    groups = group_by_path(samples)
    if early_loops := [loop for group in groups for loop in _find_early_retry_loops(group, now)]:
        retry_after_values = [
            sample.retry_after for sample in chain(*early_loops) if sample.retry_after
        ]
        return _build_evidence(
            early_loops, retry_after=median_low(retry_after_values) if retry_after_values else None
        )
    storms = [storm for group in groups for storm in _find_retry_storms(group)]
    return FindingEvidence(samples=list(chain(*storms))) if storms else None


def detect_permanent_error_retries(samples: RequestSamples) -> FindingEvidence | None:
    loops = [
        loop for group in group_by_path(samples) for loop in _find_permanent_error_loops(group)
    ]
    if not loops:
        return None
    status = max(loops, key=len)[0].status
    return _build_evidence([loop for loop in loops if loop[0].status == status])


def _find_early_retry_loops(samples: RequestSamples, now: float) -> list[RequestSamples]:
    def is_early(failure: RequestSample, retry: RequestSample) -> bool:
        return 0 <= retry.started_at - failure.finished_at < failure.required_delay - JITTER_SECONDS

    early_loops = []
    unexplained_count = sum(sample.status == 429 for sample in samples)
    for loop in find_retry_loops(samples, lambda status: status == 429, is_early):
        if is_timer_driven(loop) or independent_requests.are_independent_requests(loop, samples):
            unexplained_count -= len(loop)
        elif now >= independent_requests.get_decision_time(loop):
            early_loops.append(loop)
    return early_loops if _is_majority(early_loops, total=unexplained_count) else []


def _find_retry_storms(samples: RequestSamples) -> Iterator[RequestSamples]:
    """Yield 429 sequences too fast for any backoff, as concurrent retry loops produce."""
    rate_limited = [sample for sample in samples if sample.status == 429]
    for storm in split_into_sequences(
        rate_limited, lambda earlier, later: later.started_at - earlier.started_at < 1
    ):
        seconds = storm[-1].started_at - storm[0].started_at
        if (
            len(storm) >= MIN_STORM_REQUESTS
            and MIN_STORM_SECONDS < seconds < len(storm) / MIN_STORM_REQUESTS_PER_SECOND
            and not has_fixed_rate(storm)
            and is_response_driven(storm)
        ):
            yield storm


def _find_permanent_error_loops(samples: RequestSamples) -> list[RequestSamples]:
    def is_permanent(status: int) -> bool:
        return 400 <= status < 500 and status not in (408, 429)

    def is_later(failure: RequestSample, retry: RequestSample) -> bool:
        return retry.started_at >= failure.finished_at

    if samples[0].path:
        definite_loops = list(
            find_failure_sequences(
                samples, lambda status: status in BODY_INDEPENDENT_STATUSES, is_later
            )
        )
        if _has_enough_retries(definite_loops):
            return definite_loops
    # A loop without delays is indistinguishable from a batch of distinct failing requests.
    probable_loops = [
        loop
        for loop in find_retry_loops(samples, is_permanent, is_later)
        if median(compute_delays(loop)) > MIN_DELAY_SECONDS
    ]
    failure_count = sum(is_permanent(sample.status) for sample in samples)
    return probable_loops if _is_majority(probable_loops, total=failure_count) else []


def _has_enough_retries(loops: Sequence[RequestSamples]) -> bool:
    return sum(len(loop) - 1 for loop in loops) >= MIN_RETRIES


def _is_majority(loops: Sequence[RequestSamples], *, total: int) -> bool:
    """Return whether `loops` cover most of `total`. A few regular delays can occur by chance."""
    return _has_enough_retries(loops) and 2 * sum(map(len, loops)) > total


def _build_evidence(
    loops: Sequence[RequestSamples], *, retry_after: int | None = None
) -> FindingEvidence:
    return FindingEvidence(
        samples=[retry for loop in loops for retry in loop[1:]],
        interval_seconds=median(chain.from_iterable(map(compute_delays, loops))),
        retry_after=retry_after,
    )
