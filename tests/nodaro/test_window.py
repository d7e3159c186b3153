from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from dashboard.demo.sandbox.limiter import SandboxLimiter
from dashboard.nodaro.window import (
    CountedRequest,
    LimitStep,
    count_rate_limited,
)
from dashboard.nodaro.window_builder import compute_windows, find_current_window

NEGATIVE_INFINITY = float("-inf")


def build_accepted(*times):
    return [CountedRequest(at, at + 0.1) for at in times]


def build_rate_limited(at, limit):
    return [CountedRequest(at, at + 0.1, rate_limited=True, limit=limit)]


def summarize_windows(requests, **options):
    return [(window.opened_at, window.used) for window in compute_windows(requests, **options)]


def test_window_lasts_one_minute_from_first_request():
    assert summarize_windows(build_accepted(10, 69.9, 75, 134, 135)) == [(10, 2), (75, 2), (135, 1)]
    assert find_current_window(build_accepted(10), now=69).ends_at == 70
    assert find_current_window(build_accepted(10), now=70) is None


def test_request_without_response_counts_as_accepted():
    assert summarize_windows([CountedRequest(0), *build_accepted(5)]) == [(0, 2)]


def test_429_realigns_window():
    window = compute_windows(build_accepted(0, 50, 61, 62) + build_rate_limited(63, 3))[-1]
    assert (window.opened_at, window.used, window.confirmed) == (50, 3, True)


def test_unexplained_429_fills_and_flags_window():
    [window] = compute_windows(build_accepted(0, 1) + build_rate_limited(5, 30))
    assert (window.opened_at, window.used, window.unexplained_at) == (0, 30, 5.1)


def test_full_window_requests_do_not_explain_next_window_429():
    requests = (
        build_accepted(0, 55, 56)
        + build_rate_limited(57, 3)
        + build_accepted(61)
        + build_rate_limited(70, 3)
    )
    window = compute_windows(requests)[-1]
    assert (window.opened_at, window.unexplained_at) == (61, 70.1)


def test_acceptance_after_429_opens_new_window():
    assert summarize_windows(
        build_accepted(0, 1) + build_rate_limited(2, 2) + build_accepted(20)
    ) == [(0, 2), (20, 1)]


def test_acceptance_after_limit_raise_keeps_count():
    limits = [LimitStep(NEGATIVE_INFINITY, 2), LimitStep(10, 5)]
    [window] = compute_windows(
        build_accepted(0, 1) + build_rate_limited(2, 2) + build_accepted(20), limits=limits
    )
    assert (window.used, window.limit) == (3, None)


def test_lowered_limit_keeps_window_and_count():
    limits = [LimitStep(NEGATIVE_INFINITY, 5), LimitStep(25, 2)]
    requests = build_accepted(0, 10, 20) + build_rate_limited(30, 2)
    assert summarize_windows(requests, limits=limits, observed_since=-100) == [(0, 3)]


def test_in_flight_request_does_not_reset_full_window():
    assert summarize_windows(
        [*build_accepted(0, 1), *build_rate_limited(2, 2), CountedRequest(3)]
    ) == [(0, 2)]


def test_in_flight_burst_does_not_realign_window():
    requests = [
        *build_accepted(0),
        *(CountedRequest(30 + n / 100) for n in range(5)),
        *build_rate_limited(30.05, 3),
    ]
    assert summarize_windows(requests) == [(0, 3)]


def test_long_running_requests_realign_window():
    assert summarize_windows(
        [*map(CountedRequest, (0, 30, 31, 32)), *build_rate_limited(40, 3)]
    ) == [(0, 1), (30, 3)]


def test_rate_limited_head_fills_window_to_saved_limit():
    assert summarize_windows(
        build_accepted(0) + build_rate_limited(1, None), limits=[LimitStep(NEGATIVE_INFINITY, 4)]
    ) == [(0, 4)]


def test_429_at_boundary_belongs_to_full_window():
    requests = (
        build_accepted(0, 1, 2)
        + build_rate_limited(30, 3)
        + build_accepted(59.95)
        + build_rate_limited(59.97, 3)
    )
    assert summarize_windows(requests) == [(0, 3), (59.95, 1)]


def test_burst_across_boundary_fills_new_window():
    requests = (
        build_accepted(0, 1, 2, 3)
        + build_rate_limited(30, 4)
        + build_accepted(60.1, 60.2, 60.3)
        + build_rate_limited(61, 4)
    )
    assert find_current_window(requests, now=62).used == 4


def test_window_is_unconfirmed_until_idle_minute():
    windows = compute_windows(build_accepted(5, 50, 70, 140, 190, 205), observed_since=0)
    assert [window.confirmed for window in windows] == [False, False, True, True]


# These gaps keep arrivals away from window boundaries, where the result is ambiguous.
demands = st.lists(st.sampled_from([0, 0, 7, 7, 21, 70]), min_size=1, max_size=60).map(
    lambda gaps: [at + number / 1000 for number, at in enumerate(accumulate(gaps))]
)


@given(demands, st.integers(1, 8), st.randoms())
def test_window_rule_matches_sandbox_limiter_in_any_order(demand, limit, random):
    requests = []
    limiter = SandboxLimiter(lambda: at)
    for at in demand:
        accepted = limiter.try_acquire("token", limit)
        requests.append(
            CountedRequest(at, at, rate_limited=not accepted, limit=None if accepted else limit)
        )
    random.shuffle(requests)

    window = find_current_window(requests, now=at)
    assert (window.used, window.ends_at) == (
        limiter.get_used_count("token"),
        at + limiter.get_reset_seconds("token"),
    )
    assert count_rate_limited(demand, limit=limit) == sum(
        request.rate_limited for request in requests
    )


counted_requests = st.builds(
    lambda at, latency, rate_limited, limit: CountedRequest(
        at, latency and at + latency, rate_limited, limit
    ),
    st.floats(0, 300),
    st.none() | st.floats(0.01, 5),
    st.booleans(),
    st.none() | st.integers(1, 5),
)


@given(st.lists(counted_requests, max_size=40))
def test_windows_never_overlap_or_overcount(requests):
    windows = compute_windows(requests)
    assert all(first.ends_at <= second.opened_at for first, second in pairwise(windows))
    assert all(window.accepted >= 0 for window in windows)
    assert sum(window.accepted for window in windows) <= sum(
        not request.rate_limited for request in requests
    )
