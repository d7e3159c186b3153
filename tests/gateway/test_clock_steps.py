"""Steps of the wall clock, through the real gateway. Nodaro's clock does not step."""

import time
from datetime import timedelta

import pytest
import requests
from django.utils import timezone

from dashboard.core import clock
from dashboard.traffic import interruptions
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries.gateway_status import CoverageGapKind, list_coverage_gaps
from tests.gateway.raw_http import read_response, read_status
from tests.gateway.test_smoothing import SmoothingScenario
from tests.waiting import wait_until

HOUR = 3600
both_directions = pytest.mark.parametrize("seconds", [-HOUR, 8 * HOUR])


@pytest.fixture
def scenario(frozen_clock, connected, gateway, add_token, actor):
    connected.clock = clock.read_monotonic
    return SmoothingScenario(frozen_clock, connected, gateway, add_token, actor)


def list_gaps():
    return list_coverage_gaps(since=timezone.now() - timedelta(days=1))


def test_gauge_after_step_back_keeps_counting_and_resets(scenario, step_clock):
    scenario.enable_smoothing(limit=30, seconds=65)
    assert [read_status(scenario.send_run()) for _ in range(3)] == [202] * 3
    wait_until(scenario.has_logged_all_responses)
    scenario.clock.shift(20)

    step_clock(-HOUR)
    assert read_status(scenario.send_run()) == 202
    wait_until(scenario.has_logged_all_responses)
    gauge = scenario.get_gauge()
    assert (gauge.used, gauge.resets_in_seconds, gauge.stale) == (4, 40, False)
    assert [(gap.kind, gap.repeated_seconds) for gap in list_gaps()] == [
        (CoverageGapKind.INTERRUPTED, HOUR)
    ]

    scenario.clock.shift(41)
    assert scenario.get_gauge().used == 0
    scenario.clock.shift(HOUR - 60)  # The original window is not shown again.
    assert scenario.get_gauge().used == 0
    assert RequestLog.objects.count() == 4


@both_directions
def test_queued_request_across_step_is_sent_at_window_end(scenario, step_clock, seconds):
    scenario.enable_smoothing(limit=2, seconds=65)
    scenario.fill_window()
    client = scenario.enqueue_run()

    step_clock(seconds)
    scenario.gateway.flush_records()
    scenario.clock.shift(61)

    assert read_status(client) == 202
    wait_until(scenario.has_logged_all_responses)
    assert RequestLog.objects.get(waited_ms__gt=0).waited_ms == pytest.approx(61_000)


@both_directions
def test_retry_after_across_step_is_remaining_window(scenario, add_token, step_clock, seconds):
    scenario.token = add_token("checkout", rate_limit=2)
    scenario.fill_window()
    scenario.clock.shift(20)

    step_clock(seconds)

    response = read_response(scenario.send_run())
    assert (response.status, response.headers["Retry-After"]) == (429, "41")


@both_directions
def test_duration_across_step_is_elapsed_time(frozen_clock, step_clock, nodaro, gateway, seconds):
    def respond_after_step(call):
        frozen_clock.shift(3)
        step_clock(seconds)
        call.respond(200)

    nodaro.script = respond_after_step
    assert requests.get(f"{gateway.url}/v1/me", timeout=10).status_code == 200

    wait_until(lambda: gateway.flush_records() or RequestLog.objects.filter(status=200).exists())
    row = RequestLog.objects.get()
    assert (row.duration_ms, row.sent_at) == (3000, timezone.now() - timedelta(seconds=3))


def test_blocked_event_loop_is_gap(database, gateway, monkeypatch):
    monkeypatch.setattr(interruptions, "MIN_PAUSE_SECONDS", 0.3)
    gateway.flush_records()
    loop = gateway._server.servers[0].get_loop()
    wait_until(lambda: gateway._state.recorder.interruptions._ticked_at)

    loop.call_soon_threadsafe(time.sleep, 0.4)

    wait_until(lambda: gateway.flush_records() or list_gaps())
    assert {gap.kind for gap in list_gaps()} == {CoverageGapKind.INTERRUPTED}
