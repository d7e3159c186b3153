"""Simulated clients that produce the request samples that the gateway would record."""

import heapq
import math

from dashboard.demo.sandbox.limiter import SandboxLimiter
from dashboard.diagnostics.analysis import CallerRoute, analyze_samples
from dashboard.diagnostics.samples import RequestSample


def simulate_client(
    arrivals,
    get_delay,
    *,
    rng,
    limit=30,
    initial_usage=0,
    retry_after=True,
    success_delay=None,
    jitter=1,
):
    """Return samples for one independent request per arrival time.

    `get_delay(response, attempt)` returns the retry delay, or None to stop retrying. If
    `success_delay` is set, each success starts another request after it, for five minutes.
    """
    now = 0
    limiter = SandboxLimiter(lambda: now)
    for _ in range(initial_usage):
        limiter.try_acquire("", limit)
    pending, samples = [(at, 1) for at in sorted(arrivals)], []
    while pending:
        now, attempt = heapq.heappop(pending)
        responded_at = now + 0.02 + jitter * rng.uniform(0, 0.13)
        timer_lag = jitter * rng.uniform(0, 0.005)
        if limiter.try_acquire("", limit):
            samples.append(RequestSample(now, responded_at, 202))
            if success_delay is not None and now < 300:
                heapq.heappush(pending, (responded_at + success_delay + timer_lag, 1))
            continue
        header_seconds = math.ceil(limiter.get_reset_seconds("")) + 1 if retry_after else None
        samples.append(RequestSample(now, responded_at, 429, retry_after=header_seconds))
        if (delay := get_delay(samples[-1], attempt)) is not None:
            heapq.heappush(pending, (responded_at + delay + timer_lag, attempt + 1))
    return samples


def get_documented_delay(response, attempt):
    return {1: 5, 2: 10, 3: 20}.get(attempt)


def get_retry_after_delay(response, attempt):
    delay = get_documented_delay(response, attempt)
    return delay and max(delay, response.retry_after or 0)


def build_periodic_samples(interval_seconds, *, times, status=200, path="", start=0):
    start_times = [start + interval_seconds * index for index in range(times)]
    return [RequestSample(at, at + 0.03, status, path) for at in start_times]


def analyze_requests(samples, request_line="POST /v1/api/run", *, now=math.inf):
    completed = sorted(
        (sample for sample in samples if sample.finished_at <= now),
        key=lambda sample: sample.started_at,
    )
    return analyze_samples(
        completed, CallerRoute("10.0.4.7", "n8n", *request_line.split()), now=now
    )
