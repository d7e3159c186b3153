from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.diagnostics.models import FindingKind
from dashboard.diagnostics.samples import RequestSample
from tests.diagnostics.simulated_clients import analyze_requests, build_periodic_samples

RUN_REQUEST, JOB_REQUEST = "GET /v1/api/status/:execId", "GET /v1/jobs/:id"
rngs = st.integers(0, 2**32).map(Random)


def add_jitter(samples, rng):
    start_times = [(sample.started_at + rng.uniform(0.02, 0.15), sample) for sample in samples]
    return [RequestSample(at, at + 0.05, sample.status, sample.path) for at, sample in start_times]


def build_polls(path_count, interval_seconds, *, times=10, stagger=0.01):
    return [
        sample
        for index in range(path_count)
        for sample in build_periodic_samples(
            interval_seconds, times=times, path=f"id-{index}", start=index * stagger
        )
    ]


@given(rngs, st.floats(2, 5), st.integers(1, 40), st.integers(1, 30))
def test_polling_at_recommended_interval_has_no_finding(rng, interval_seconds, run_count, times):
    assert (
        analyze_requests(
            add_jitter(build_polls(run_count, interval_seconds, times=times), rng), RUN_REQUEST
        )
        == {}
    )


@given(rngs, st.floats(0.05, 1.5))
def test_fast_polling_is_detected(rng, interval_seconds):
    samples = add_jitter(build_polls(1, interval_seconds, times=30), rng)
    assert analyze_requests(samples, RUN_REQUEST)[
        FindingKind.FAST_POLLING
    ].interval_seconds == pytest.approx(interval_seconds, abs=0.1)


@given(st.floats(2, 5), st.integers(1, 100))
def test_batch_polling_with_result_reads_has_no_finding(interval_seconds, job_count):
    assert (
        analyze_requests(build_periodic_samples(interval_seconds, times=100), "GET /v1/jobs/status")
        == {}
    )
    assert (
        analyze_requests(
            build_periodic_samples(interval_seconds, times=100), "POST /v1/jobs/batch-status"
        )
        == {}
    )
    assert analyze_requests(build_polls(job_count, 0.1, times=2), JOB_REQUEST) == {}


def test_unbatched_polling_of_concurrent_jobs_is_detected():
    findings = analyze_requests(build_polls(25, 3), JOB_REQUEST)
    assert list(findings) == [FindingKind.UNBATCHED_POLLING]
    assert findings[FindingKind.UNBATCHED_POLLING].job_count == 25


def test_polling_sequential_jobs_has_no_finding():
    assert analyze_requests(build_polls(25, 3, stagger=30), JOB_REQUEST) == {}
