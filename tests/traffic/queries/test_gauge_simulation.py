"""Gauge accuracy against the sandbox's limiter, with jitter, free requests and late responses."""

import heapq
import itertools
import os
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from dashboard.demo.sandbox.state import SandboxState
from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.queries.gauges import get_gauges

LIMIT = 30
DURATION_SECONDS = int(os.environ.get("SIMULATION_SECONDS", 250))
SEED = int(os.environ.get("SIMULATION_SEED", 1))


def build_poisson_arrivals(load):
    def generate_arrivals(rng):
        at = 0
        while True:
            yield (at := at + rng.expovariate(load * LIMIT / 60))

    return generate_arrivals


def generate_burst_arrivals(rng):
    at = 0
    while True:
        at += rng.uniform(10, 80)
        for _ in range(rng.randint(5, 45)):
            yield (at := at + rng.uniform(0, 0.1))


PATTERNS = {
    "light": build_poisson_arrivals(0.3),
    "steady": build_poisson_arrivals(0.7),
    "overloaded": build_poisson_arrivals(1.5),
    "bursty": generate_burst_arrivals,
}


@dataclass(order=True)
class SimulationEvent:
    at: float
    action: object = field(compare=False)


class GaugeSimulation:
    def __init__(self, clock, traffic, create_token):
        self.clock, self.traffic = clock, traffic
        self.rng = random.Random(SEED)
        self.nodaro = SandboxState()
        self.tokens = {name: create_token(name, rate_limit=LIMIT) for name in PATTERNS}
        self.remote = {name: self.nodaro.add_token(name, LIMIT) for name in PATTERNS}
        self.events = []
        self.accurate_sample_counts = Counter()
        self.full_at_limit_response = []

    def run_events(self):
        for name, pattern in PATTERNS.items():
            # Makes the token observed before the first sample.
            self.send_request(name, free=False)
            for at in itertools.takewhile(lambda at: at < DURATION_SECONDS, pattern(self.rng)):
                self.schedule_event(at, lambda name=name: self.send_request(name, free=False))
                if self.rng.random() < 0.1:
                    self.schedule_event(
                        at + self.rng.random(), lambda name=name: self.send_request(name, free=True)
                    )
        for second in range(DURATION_SECONDS):
            self.schedule_event(second + 1, self.sample_gauges)
        while self.events:
            event = heapq.heappop(self.events)
            self.clock.move_to(event.at)
            event.action()

    def schedule_event(self, seconds, action):
        heapq.heappush(self.events, SimulationEvent(time.time() + seconds, action))

    def sample_jitter(self):
        return self.rng.uniform(0.02, 0.15)

    def send_request(self, name, *, free):
        record = self.traffic.open_request(self.tokens[name])
        self.schedule_event(self.sample_jitter(), lambda: self.receive_request(name, record, free))

    def receive_request(self, name, record, free):
        complete_request = self.traffic.complete_request
        if free:
            self.schedule_event(
                self.sample_jitter(), lambda: complete_request(record, status=400, counted=False)
            )
        elif self.nodaro.spend_budget(self.remote[name]):
            is_late = self.rng.random() < 0.1
            delay_seconds = self.rng.uniform(1, 120) if is_late else 0
            self.schedule_event(
                delay_seconds + self.sample_jitter(), lambda: complete_request(record)
            )
        else:
            self.schedule_event(
                self.sample_jitter(), lambda: self.respond_rate_limited(name, record)
            )

    def respond_rate_limited(self, name, record):
        self.traffic.complete_request(
            record, status=429, cause=FailureCause.TOKEN_BUDGET, limit=LIMIT
        )
        # Nodaro's window can end while the 429 is in transit.
        if self.nodaro.get_used_count(self.remote[name]) == LIMIT:
            self.full_at_limit_response.append(
                self.traffic.get_gauge(self.tokens[name]).used == LIMIT
            )

    def sample_gauges(self):
        self.traffic.flush_and_ingest()
        gauges = get_gauges(list(self.tokens.values()))
        for name, token in self.tokens.items():
            used = gauges[token.pk].used
            self.accurate_sample_counts[name] += (
                abs(used - self.nodaro.get_used_count(self.remote[name])) <= 1
            )


def test_gauge_tracks_sandbox_limiter(clock, traffic, create_local_token):
    simulation = GaugeSimulation(clock, traffic, create_local_token)
    simulation.run_events()

    accuracies = {
        name: simulation.accurate_sample_counts[name] / DURATION_SECONDS for name in PATTERNS
    }
    print({name: f"{accuracy:.1%}" for name, accuracy in accuracies.items()})
    assert min(accuracies.values()) >= 0.90
    assert sum(accuracies.values()) / len(accuracies) >= 0.95
    assert len(simulation.full_at_limit_response) > 30
    assert all(simulation.full_at_limit_response)
