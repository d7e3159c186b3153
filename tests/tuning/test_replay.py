import random
import time
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dashboard.demo.sandbox.state import SandboxState
from dashboard.nodaro.window import count_rate_limited
from dashboard.traffic.ingest.run_matching import match_runs
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.traffic.models import RequestLog
from dashboard.tuning import demand as demand_module
from dashboard.tuning.jobs import refresh_replays
from dashboard.tuning.models import DemandReplay
from dashboard.tuning.replay import compute_required_queue_seconds, compute_required_token_count
from dashboard.tuning.services import set_smoothing
from tests.gateway.raw_http import read_status, start_run
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql

HOUR_SECONDS = 3600


def compute_replay(token):
    refresh_replays()
    return DemandReplay.objects.get(token=token)


def count_sandbox_429s(times, limit):
    now = times[0]
    nodaro = SandboxState(clock=lambda: now)
    token = nodaro.add_token("replayed", rate_limit=limit)
    rate_limited_count = 0
    for at in times:
        now = at
        rate_limited_count += not nodaro.spend_budget(token)
    return rate_limited_count


def test_predicted_429s_match_sandbox_at_five_limits(frozen_clock, connected, gateway, add_token):
    token, rng = add_token("checkout", rate_limit=12), random.Random(3)
    times, statuses = [], []
    for _ in range(150):
        frozen_clock.shift(rng.expovariate(rng.choices([1, 0.04], [12, 1])[0]))
        times.append(time.time())
        statuses.append(read_status(start_run(gateway, connected, token.remote)))
    gateway.flush_records()

    predicted = compute_replay(token).rate_limited_counts
    actual = {limit: count_sandbox_429s(times, limit) for limit in (1, 5, 12, 25, 120)}
    assert {limit: predicted[limit - 1] for limit in actual} == actual
    assert sum(map(bool, actual.values())) == 4
    assert predicted[12 - 1] == statuses.count(429)


def test_queued_request_counts_once_at_arrival_and_fits_predicted_queue_time(
    frozen_clock, connected, gateway, add_token, actor
):
    token = add_token("checkout", rate_limit=3)
    queue_seconds = compute_required_queue_seconds([0] * 5, limit=3)
    set_smoothing(token=token, seconds=queue_seconds, actor=actor)
    clients = [start_run(gateway, connected, token.remote) for _ in range(5)]
    wait_until(lambda: gateway.queued_request_count == 2 and len(connected.runs) == 3)
    frozen_clock.shift(61)
    assert [read_status(client) for client in clients] == [202] * 5
    gateway.flush_records()

    replay = compute_replay(token)
    assert (replay.requests, replay.rate_limited_counts[:5], replay.queue_seconds[2]) == (
        5,
        [4, 3, 2, 1, 0],
        queue_seconds,
    )


def test_demand_excludes_uncounted_requests_and_other_tokens(
    frozen_clock, create_local_token, traffic
):
    token = create_local_token()
    traffic.send_requests(token, times=9, method="GET", route="/v1/me", status=200)
    traffic.send_requests(token, times=9, status=400, counted=False)
    traffic.send_requests(other := create_local_token("other"), times=9)
    traffic.flush_and_ingest()
    refresh_replays()
    assert [replay.token for replay in DemandReplay.objects.all()] == [other]


def test_successor_replay_includes_predecessor_demand(
    frozen_clock, create_local_token, record_demand
):
    record_demand(old := create_local_token(), {600: 50})
    assert record_demand(create_local_token(predecessor=old), {60: 2}).rate_limited_counts[29] == 20


def test_run_in_both_sources_counts_once(frozen_clock, connected, token, traffic):
    traffic.flush_and_ingest()
    sync_runs()
    runs = [connected.add_run(token.remote) for _ in range(7)]
    for run in runs[:3]:
        traffic.send_requests(token, execution_id=run.id)
    frozen_clock.shift(20)
    traffic.flush_and_ingest()
    sync_runs()
    match_runs()
    replay = compute_replay(token)
    assert (replay.requests, replay.runs, replay.rate_limited_counts.index(0) + 1) == (3, 4, 7)


def test_replay_samples_busiest_hours_above_cap(
    frozen_clock, create_local_token, record_demand, monkeypatch
):
    monkeypatch.setattr(demand_module, "MAX_REPLAYED_REQUESTS", 100)
    replay = record_demand(
        create_local_token(),
        {50 * HOUR_SECONDS: 60, 20 * HOUR_SECONDS: 25, 5 * HOUR_SECONDS: 35, 60: 10},
    )
    assert (replay.requests, replay.busiest_hours, replay.rate_limited_counts[29]) == (95, 2, 35)


def test_replay_truncates_single_hour_above_cap(
    frozen_clock, create_local_token, record_demand, monkeypatch
):
    monkeypatch.setattr(demand_module, "MAX_REPLAYED_REQUESTS", 100)
    replay = record_demand(create_local_token(), {60: 400})
    assert (replay.requests, replay.busiest_hours) == (100, 1)


def test_replay_skips_hour_with_pruned_successes(frozen_clock, create_local_token, record_demand):
    record_demand(token := create_local_token(), {50 * HOUR_SECONDS: 60})
    RequestLog.objects.filter(status=202).delete()
    assert record_demand(token, {60: 10}).requests == 10


def test_replay_tracks_new_demand_and_expires_after_week(frozen_clock, create_local_token, traffic):
    token = create_local_token()
    for total in (4, 8):
        traffic.send_requests(token, times=4)
        traffic.flush_and_ingest()
        frozen_clock.shift(10)
        assert compute_replay(token).requests == total
    frozen_clock.shift(7 * 24 * HOUR_SECONDS)
    refresh_replays()
    assert not DemandReplay.objects.exists()


@pytest.mark.parametrize(
    ("burst_size", "expected_count"), [(120, 1), (121, 2), (1200, 10), (1201, None)]
)
def test_required_token_count_assumes_120_per_token(burst_size, expected_count):
    assert compute_required_token_count([0] * burst_size) == expected_count


def test_required_queue_seconds_is_none_for_sustained_overload():
    assert compute_required_queue_seconds(range(600), limit=30) is None


@given(st.lists(st.integers(0, 40), max_size=60), st.integers(1, 10))
def test_queue_time_is_required_exactly_when_rate_limited(intervals, limit):
    times = list(accumulate(intervals))
    assert (compute_required_queue_seconds(times, limit=limit) == 0) == (
        count_rate_limited(times, limit=limit) == 0
    )
