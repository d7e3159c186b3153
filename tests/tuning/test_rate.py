from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.nodaro.window import count_rate_limited
from dashboard.tuning.rate import estimate_requests_per_minute
from dashboard.tuning.recommendation import LimitRecommendation


def build_arrivals(per_minute, *, seconds, start=0):
    return [start + index * 60 / per_minute for index in range(int(seconds * per_minute / 60) + 1)]


@pytest.mark.parametrize("seconds", [12, 20, 45, 59, 60, 80, 200])
def test_estimate_steady_traffic_uses_elapsed_time(seconds):
    estimate = estimate_requests_per_minute(build_arrivals(91, seconds=seconds), now=seconds)
    assert estimate == pytest.approx(91, abs=1)


def test_estimate_step_from_low_rate_reads_new_rate():
    arrivals = build_arrivals(5, seconds=280) + build_arrivals(91, seconds=20, start=280)
    assert estimate_requests_per_minute(arrivals, now=300) == pytest.approx(91, rel=0.1)


@given(st.integers(1, 300), st.floats(0, 9.9), st.floats(0, 120))
def test_estimate_single_burst_is_its_size(size, seconds, idle_seconds):
    arrivals = [index * seconds / size for index in range(size)]
    assert estimate_requests_per_minute(arrivals, now=seconds + idle_seconds) == size


def test_estimate_stopped_traffic_is_its_count():
    assert estimate_requests_per_minute(build_arrivals(91, seconds=20), now=26) == 31


def test_estimate_recurring_batch_is_its_size():
    arrivals = [start + index * 0.3 for start in (0, 60, 120) for index in range(50)]
    assert estimate_requests_per_minute(arrivals, now=135) == pytest.approx(50, abs=1)


@given(
    per_minute=st.integers(20, 120),
    seconds=st.floats(20, 300),
    jitter=st.floats(0, 0.5),
    rng=st.integers(0, 2**32).map(Random),
)
def test_recommended_limit_rate_limits_no_steady_demand(per_minute, seconds, jitter, rng):
    max_lag = jitter * 60 / per_minute * (per_minute < 119)
    arrivals = [at + rng.uniform(0, max_lag) for at in build_arrivals(per_minute, seconds=900)]
    demand = estimate_requests_per_minute([at for at in arrivals if at <= seconds], now=seconds)

    limit = LimitRecommendation(replay=None, limit=5, recent_demand=demand).recommended_limit

    assert count_rate_limited(arrivals, limit=limit) == 0
    assert limit <= 1.35 * per_minute + 5
