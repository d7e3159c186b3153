"""Detects inefficient polling in one caller's requests to one route, ordered oldest first."""

from itertools import accumulate, chain, pairwise
from statistics import median

from dashboard.diagnostics.samples import (
    FindingEvidence,
    RequestSample,
    RequestSamples,
    group_by_path,
)

JOB_ROUTES = frozenset({"/v1/jobs/:id", "/v1/jobs/:id/status"})
POLLED_ROUTES = JOB_ROUTES | {
    "/v1/api/status/:execId",
    "/v1/api/result/:execId",
    "/v1/executions/:id",
    "/v1/workflow-executions/:id",
}

MIN_POLL_INTERVAL_SECONDS = 1.7
"""Below 2 s, because network jitter can shorten the interval between two polls."""
MIN_POLLS_PER_PATH = 4
"""The minimum number of reads of a run or job that counts as polling."""
MIN_FAST_POLLS = 10
MIN_CONCURRENT_JOBS = 10


def detect_fast_polling(samples: RequestSamples) -> FindingEvidence | None:
    too_fast = [
        polls
        for polls in _group_polls(samples)
        if median(_compute_intervals(polls)) < MIN_POLL_INTERVAL_SECONDS
    ]
    if sum(map(len, too_fast)) < MIN_FAST_POLLS:
        return None
    median_interval = median(chain.from_iterable(map(_compute_intervals, too_fast)))
    return FindingEvidence(samples=list(chain(*too_fast)), interval_seconds=median_interval)


def detect_unbatched_polling(samples: RequestSamples) -> FindingEvidence | None:
    """Detect concurrently polled jobs, which could have shared a batch request."""
    jobs = _group_polls(samples)
    changes = sorted(
        [(polls[0].started_at, +1) for polls in jobs]
        + [(polls[-1].started_at, -1) for polls in jobs]
    )
    peak_job_count = max(accumulate(change for _, change in changes), default=0)
    return (
        FindingEvidence(samples=list(chain(*jobs)), job_count=peak_job_count)
        if peak_job_count >= MIN_CONCURRENT_JOBS
        else None
    )


def _group_polls(samples: RequestSamples) -> list[list[RequestSample]]:
    successful = (sample for sample in samples if sample.succeeded)
    return [polls for polls in group_by_path(successful) if len(polls) >= MIN_POLLS_PER_PATH]


def _compute_intervals(polls: RequestSamples) -> list[float]:
    return [later.started_at - earlier.started_at for earlier, later in pairwise(polls)]
