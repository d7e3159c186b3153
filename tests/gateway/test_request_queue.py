import math

from hypothesis import given
from hypothesis import strategies as st

from dashboard.demo.sandbox.state import SandboxState
from dashboard.gateway.request_queue import QueuedRequest, RequestQueue

TICK_SECONDS = 0.5


class QueueSimulation:
    """A queue in front of the sandbox's limiter, with zero response latency."""

    def __init__(self, limit):
        self.now = 0.0
        self.nodaro = SandboxState(clock=lambda: self.now)
        self.token = self.nodaro.add_token("checkout", rate_limit=limit)
        self.queue = RequestQueue()
        self.queued_requests = []
        self.responses = []

    def add_request(self, max_queue_seconds):
        request = QueuedRequest(deadline=self.now + max_queue_seconds, body_bytes=0)
        if self.queue.requests and self.queue.try_enqueue(request):
            self.queued_requests.append(request)
        else:
            self.send_request(request)

    def advance_clock(self):
        self.now += TICK_SECONDS
        self.queue.release_due(self.now, self.token.rate_limit)
        while released := [
            request for request in self.queued_requests if request.released.is_set()
        ]:
            self.queued_requests.remove(oldest := min(released))
            self.send_request(oldest)

    def send_request(self, request):
        if not (accepted := self.nodaro.spend_budget(self.token)):
            ends_at = self.now + self.nodaro.get_reset_seconds(self.token)
            self.queue.handle_rate_limit(
                request, window_end=ends_at, limit=self.token.rate_limit, now=self.now
            )
            if self.queue.try_enqueue(request):
                self.queued_requests.append(request)
                return
        self.queue.remove_request(request, accepted=accepted)
        self.responses.append((request, self.now))


@given(
    limit=st.integers(1, 5),
    max_queue_seconds=st.integers(1, 120),
    arrival_gaps=st.lists(st.sampled_from([0, 0, 0, 1, 10, 70]), min_size=5, max_size=25),
)
def test_each_request_gets_one_response_within_max_queue_time(
    limit, max_queue_seconds, arrival_gaps
):
    simulation = QueueSimulation(limit)
    for ticks in [*arrival_gaps, int(max_queue_seconds / TICK_SECONDS) + 1]:
        simulation.add_request(max_queue_seconds)
        for _ in range(ticks):
            simulation.advance_clock()
    responses = simulation.responses
    assert (
        len({request.sequence_number for request, _ in responses})
        == len(responses)
        == len(arrival_gaps) + 1
    )
    assert all(
        responded_at <= request.deadline + TICK_SECONDS for request, responded_at in responses
    )
    assert simulation.queue.requests == []


def test_accepted_probe_releases_requests_up_to_limit():
    queue, requests = RequestQueue(), [QueuedRequest(deadline=120, body_bytes=0) for _ in range(5)]
    queue.handle_rate_limit(requests[0], window_end=10, limit=3, now=0)
    assert all(queue.try_enqueue(request) for request in requests)
    queue.release_due(10, configured_limit=3)
    queue.remove_request(requests[0], accepted=True)
    assert [request.released.is_set() for request in requests] == [True, True, True, False, False]


def test_try_enqueue_rejects_over_360_requests():
    queue = RequestQueue()
    results = [
        queue.try_enqueue(QueuedRequest(deadline=math.inf, body_bytes=0)) for _ in range(361)
    ]
    assert results == [True] * 360 + [False]
