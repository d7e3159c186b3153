from random import Random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dashboard.diagnostics.models import FindingKind
from dashboard.diagnostics.samples import RequestSample
from tests.diagnostics.simulated_clients import (
    analyze_requests,
    build_periodic_samples,
    get_documented_delay,
    get_retry_after_delay,
    simulate_client,
)

rngs = st.integers(0, 2**32).map(Random)


@st.composite
def generate_arrivals(draw):
    """Draw arrival times of independent requests: random, periodic or in bursts."""
    rng, per_minute = draw(rngs), draw(st.integers(2, 200))
    kind = draw(st.sampled_from(["random", "timer", "bursts"]))
    if kind == "random":
        return [rng.uniform(0, 180) for _ in range(3 * per_minute)]
    if kind == "timer":
        return [index * 60 / per_minute for index in range(3 * per_minute)]
    size, interval_seconds = (
        draw(st.integers(2, 60)),
        draw(st.sampled_from([0, 0.001, 0.03, 0.05, 0.2])),
    )
    starts = range(0, 180, draw(st.sampled_from([30, 45, 60, 180])))
    return [start + index * interval_seconds for start in starts for index in range(size)]


@settings(max_examples=150)
@given(
    arrivals=generate_arrivals(),
    get_delay=st.sampled_from([get_documented_delay, get_retry_after_delay]),
    now=st.floats(0, 400),
    options=st.fixed_dictionaries(
        {
            "rng": rngs,
            "limit": st.sampled_from([1, 3, 10, 30, 120]),
            "initial_usage": st.sampled_from([0, 120]),
            "retry_after": st.booleans(),
            "jitter": st.sampled_from([0, 1]),
        }
    ),
)
def test_independent_requests_with_backoff_have_no_finding(arrivals, get_delay, now, options):
    samples = simulate_client(arrivals, get_delay, **options)
    assert analyze_requests(samples, now=now) == analyze_requests(samples) == {}


@given(
    rngs,
    st.sampled_from([get_documented_delay, get_retry_after_delay]),
    st.floats(0, 3),
    st.integers(1, 8),
)
def test_workers_with_backoff_have_no_finding(rng, get_delay, success_delay, worker_count):
    assert (
        analyze_requests(
            simulate_client([0] * worker_count, get_delay, rng=rng, success_delay=success_delay)
        )
        == {}
    )


@given(rngs, st.integers(31, 200))
def test_schedule_without_retries_has_no_finding(rng, per_minute):
    arrivals = [index * 60 / per_minute for index in range(3 * per_minute)]
    assert analyze_requests(simulate_client(arrivals, lambda *_: None, rng=rng)) == {}


@settings(max_examples=120)
@example(rng=Random(1), per_minute=400, limit=120, initial_usage=0, jitter=0)
@example(rng=Random(1), per_minute=400, limit=120, initial_usage=0, jitter=0.01)
@example(rng=Random(1), per_minute=1500, limit=120, initial_usage=0, jitter=0.01)
@given(
    rng=rngs,
    per_minute=st.integers(11, 1200) | st.integers(1200, 4000),
    limit=st.sampled_from([1, 10, 30, 120]),
    initial_usage=st.sampled_from([0, 120]),
    jitter=st.sampled_from([0.01, 0.1, 1]),
)
def test_fixed_rate_without_retries_has_no_finding(rng, per_minute, limit, initial_usage, jitter):
    interval = 60 / per_minute
    arrivals = [index * interval + rng.uniform(0, jitter / 500) for index in range(per_minute + 30)]
    samples = simulate_client(
        arrivals, lambda *_: None, rng=rng, limit=limit, initial_usage=initial_usage, jitter=jitter
    )
    assert analyze_requests(samples) == {}


@given(rngs, st.floats(0, 3), st.sampled_from([0, 0.1, 1]), st.sampled_from([0, 120]))
def test_retry_loop_with_any_short_delay_is_detected(rng, delay, jitter, initial_usage):
    samples = simulate_client(
        [0], lambda *_: delay, rng=rng, success_delay=0, jitter=jitter, initial_usage=initial_usage
    )
    assert FindingKind.EARLY_RETRIES in analyze_requests(samples)


@given(rngs, st.floats(0, 3))
def test_retry_loop_with_constant_latency_and_timer_lag_is_detected(rng, delay):
    samples = simulate_client(
        [0], lambda *_: delay + rng.uniform(0, 0.01), rng=rng, success_delay=0, jitter=0
    )
    assert FindingKind.EARLY_RETRIES in analyze_requests(samples)


def test_retry_loop_without_delay_is_detected_before_window_ends():
    samples = simulate_client([0], lambda *_: 0, rng=Random(1), success_delay=0, jitter=0)
    assert FindingKind.EARLY_RETRIES in analyze_requests(samples, now=30)


@pytest.mark.parametrize("delay", [0, 0.2, 1, 3])
@pytest.mark.parametrize("retry_after", [True, False])
def test_unbounded_retry_loop_is_detected(delay, retry_after):
    samples = simulate_client(
        [0], lambda *_: delay, rng=Random(1), success_delay=0, retry_after=retry_after
    )

    evidence = analyze_requests(samples)[FindingKind.EARLY_RETRIES]

    assert evidence.interval_seconds == pytest.approx(delay, abs=0.01)
    assert {sample.status for sample in evidence.samples} == {429}
    assert (evidence.retry_after is not None) == retry_after


@pytest.mark.parametrize("delays", [(0, 0, 0), (0.25, 0.25, 0.25), (0.1, 0.2, 0.4)])
def test_bounded_early_retries_are_detected(delays):
    def get_delay(response, attempt):
        return dict(enumerate(delays, start=1)).get(attempt)

    samples = simulate_client(range(0, 300, 13), get_delay, rng=Random(1), limit=3)
    assert FindingKind.EARLY_RETRIES in analyze_requests(samples)


@pytest.mark.parametrize("retry_after", [True, False])
def test_fixed_6_second_delay_is_early_only_with_retry_after(retry_after):
    samples = simulate_client(
        [0], lambda *_: 6, rng=Random(1), success_delay=0, retry_after=retry_after
    )
    assert bool(analyze_requests(samples)) == retry_after


@settings(max_examples=20)
@given(rngs, st.integers(21, 120), st.sampled_from([0.01, 0.1, 1]))
def test_random_arrivals_without_retries_have_no_finding(rng, per_second, jitter):
    arrivals = sorted(rng.uniform(0, 55) for _ in range(55 * per_second))
    assert (
        analyze_requests(simulate_client(arrivals, lambda *_: None, rng=rng, jitter=jitter)) == {}
    )


@pytest.mark.parametrize(("worker_count", "delay"), [(4, 0), (16, 0), (16, 0.2), (50, 1)])
def test_concurrent_retry_loops_are_detected(worker_count, delay):
    samples = simulate_client([0] * worker_count, lambda *_: delay, rng=Random(1), success_delay=0)
    assert len(analyze_requests(samples, now=50)[FindingKind.EARLY_RETRIES].samples) > 1000


@pytest.mark.parametrize(
    ("status", "path"), [(404, "gone"), (403, "not-ours"), (400, ""), (401, "")]
)
def test_permanent_error_retries_are_detected(status, path):
    evidence = analyze_requests(build_periodic_samples(2, times=12, status=status, path=path))[
        FindingKind.PERMANENT_ERROR_RETRIES
    ]
    assert (len(evidence.samples), evidence.samples[0].status) == (11, status)


@pytest.mark.parametrize("status", [408, 500, 502, 503])
def test_transient_error_retries_have_no_finding(status):
    assert analyze_requests(build_periodic_samples(5, times=30, status=status, path="w1")) == {}


@given(rngs, st.integers(1, 200), st.floats(0, 0.9))
def test_distinct_failed_requests_have_no_finding(rng, size, failure_rate):
    start_times = [rng.uniform(0, 300) for _ in range(size)]
    missing = [RequestSample(at, at + 0.05, 404, f"job-{at}") for at in start_times]
    invalid = [
        RequestSample(at, at + 0.05, 400 if rng.random() < failure_rate else 202)
        for at in start_times
    ]

    assert analyze_requests(missing, "GET /v1/jobs/:id") == analyze_requests(invalid) == {}


@pytest.mark.parametrize("interval_seconds", [0, 0.04])
def test_failed_batch_has_no_finding(interval_seconds):
    assert analyze_requests(build_periodic_samples(interval_seconds, times=50, status=400)) == {}
