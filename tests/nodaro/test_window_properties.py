"""The window rule against the sandbox's limiter, with limit changes and ambiguous responses."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.demo.sandbox.limiter import SandboxLimiter
from dashboard.nodaro.window import CountedRequest, LimitStep
from dashboard.nodaro.window_builder import compute_windows

# No sum of these gaps is within the clock tolerance of a window's end.
gaps = st.sampled_from([0, 0, 0, 7, 7, 21, 70])
limits = st.integers(1, 8)
# Each is whether the response is ambiguous, is assumed to count, and does count.
CERTAIN = (False, True, True)
AMBIGUOUS = [(True, assumed, actual) for assumed in (False, True) for actual in (False, True)]


class Simulation:
    def __init__(self, limit):
        self.now, self.limit = 0, limit
        self.limiter = SandboxLimiter(lambda: self.now)
        self.steps = [LimitStep(float("-inf"), limit)]
        self.requests = []

    def send_request(self, gap, kind=CERTAIN, *, reports_limit=True):
        """Return whether the request was rate limited."""
        self.now += gap + 0.001
        ambiguous, assumed, actual = kind
        if actual and not self.limiter.try_acquire("token", self.limit):
            limit = self.limit if reports_limit else None
            self.requests.append(CountedRequest(self.now, self.now, True, limit))
            return True
        self.requests.append(CountedRequest(self.now, self.now, False, None, ambiguous, assumed))
        return False

    def compute_windows(self, **options):
        return compute_windows(self.requests, limits=self.steps, **options)


@settings(max_examples=300)
@given(
    limits,
    st.lists(st.tuples(gaps, st.none() | st.none() | limits), min_size=1, max_size=40),
    st.sampled_from([0, 20]),
    st.sampled_from([-100, 0, float("inf")]),
)
def test_window_matches_limiter_across_limit_changes(limit, events, delay, observed_since):
    simulation = Simulation(limit)
    for gap, new_limit in events:
        if new_limit:
            simulation.limit = new_limit
            # The change is saved up to `delay` seconds before it takes effect.
            saved_at = max(simulation.now - delay, simulation.steps[-1].since)
            simulation.steps.append(LimitStep(saved_at, new_limit))
        simulation.send_request(gap)
        windows = simulation.compute_windows(observed_since=observed_since)
        expected = simulation.limiter.windows["token"]
        assert (windows[-1].used, windows[-1].ends_at) == (expected.count, expected.ends_at)
        assert not any(window.unexplained_at for window in windows)


@settings(max_examples=300)
@given(limits, st.lists(st.tuples(gaps, st.sampled_from([CERTAIN] * 3 + AMBIGUOUS)), max_size=40))
def test_429_resolves_ambiguous_responses_without_bypass(limit, events):
    simulation = Simulation(limit)
    for gap, kind in events:
        is_rate_limited = simulation.send_request(gap, kind)
        windows = simulation.compute_windows(observed_since=-100)
        assert not any(window.unexplained_at for window in windows)
        if is_rate_limited:
            assert windows[-1].accepted == windows[-1].used == limit


def test_ambiguous_responses_do_not_hide_bypass_that_they_cannot_explain():
    simulation = Simulation(5)
    for _ in range(3):
        simulation.limiter.try_acquire("token", 5)
    for _ in range(3):
        simulation.send_request(0, (True, False, True))

    assert simulation.compute_windows()[-1].unexplained_at == simulation.now


def test_429_after_late_start_estimate_fills_new_window():
    simulation = Simulation(2)
    free_400, counted_404 = (True, False, False), (True, True, True)
    events = [(0, counted_404), (21, CERTAIN), (0, free_400), (21, CERTAIN), (21, counted_404)]
    for gap, kind in [*events, (7, CERTAIN), (0, CERTAIN)]:
        simulation.send_request(gap, kind)

    window = simulation.compute_windows()[-1]
    assert (window.used, window.ends_at) == (2, simulation.limiter.windows["token"].ends_at)


def test_head_429_before_raise_takes_effect_uses_old_limit():
    simulation = Simulation(2)
    simulation.steps.append(LimitStep(0, 10))
    for _ in range(3):
        simulation.send_request(1, reports_limit=False)

    [window] = simulation.compute_windows()
    assert (window.used, window.limit, window.unexplained_at) == (2, 2, None)
