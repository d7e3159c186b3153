import pytest
import requests
from django.urls import reverse

from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries.gauges import get_gauges
from dashboard.tuning.recommendation import SUGGESTED_QUEUE_SECONDS
from dashboard.tuning.services import set_limit, set_smoothing
from tests.gateway.raw_http import read_response, read_status, start_run
from tests.waiting import wait_until


class SmoothingScenario:
    """A smoothed token, on a clock that only the test moves."""

    def __init__(self, clock, sandbox, gateway, add_token, actor):
        self.clock, self.sandbox, self.gateway, self.actor = clock, sandbox, gateway, actor
        self._add_token = add_token

    def enable_smoothing(self, *, limit, seconds):
        self.token = self._add_token("checkout", rate_limit=limit)
        set_smoothing(actor=self.actor, token=self.token, seconds=seconds)

    def send_run(self, query="", size=0):
        return start_run(self.gateway, self.sandbox, self.token.remote, query, size)

    def fill_window(self):
        assert {read_status(self.send_run()) for _ in range(self.token.rate_limit)} == {202}

    def enqueue_run(self, query=""):
        initial_length = self.gateway.queued_request_count
        client = self.send_run(query)
        self.wait_for_queue_length(initial_length + 1)
        return client

    def wait_for_queue_length(self, length):
        wait_until(lambda: self.gateway.queued_request_count == length)

    def has_logged_all_responses(self):
        self.gateway.flush_records()
        return not RequestLog.objects.filter(status=None).exists()

    def list_not_queued_reasons(self):
        wait_until(self.has_logged_all_responses)
        return list(
            RequestLog.objects.filter(status=429).values_list("not_queued_reason", flat=True)
        )

    def get_gauge(self):
        self.gateway.flush_records()
        return get_gauges([self.token])[self.token.pk]

    @property
    def calls(self):
        return self.sandbox.find_calls("POST", "/v1/api/run")


@pytest.fixture
def scenario(frozen_clock, connected, gateway, add_token, actor):
    return SmoothingScenario(frozen_clock, connected, gateway, add_token, actor)


def test_burst_of_twice_the_limit_runs_each_request_once_without_429(scenario):
    scenario.enable_smoothing(limit=30, seconds=65)
    clients = [scenario.send_run() for _ in range(60)]
    scenario.wait_for_queue_length(30)
    wait_until(lambda: len(scenario.sandbox.runs) == 30)
    gauge = scenario.get_gauge()
    assert (gauge.used, gauge.queued_count, gauge.rate_limited_past_hour) == (30, 30, 0)

    scenario.clock.shift(60.2)
    assert [read_status(client) for client in clients] == [202] * 60
    assert len(scenario.sandbox.runs) == 60
    gauge = scenario.get_gauge()
    assert (gauge.used, gauge.queued_past_hour, gauge.rate_limited_past_hour) == (30, 30, 0)
    log = RequestLog.objects.order_by("sent_at").values_list("status", "waited_ms")
    assert [(status, round(waited_ms)) for status, waited_ms in log] == (
        [(202, 0)] * 30 + [(202, 60_200)] * 30
    )


def test_suggested_queue_time_absorbs_burst_on_idle_token(scenario):
    scenario.enable_smoothing(limit=5, seconds=SUGGESTED_QUEUE_SECONDS)
    clients = [scenario.send_run() for _ in range(8)]
    scenario.wait_for_queue_length(3)
    wait_until(lambda: len(scenario.sandbox.runs) == 5)
    scenario.clock.shift(60.2)
    assert [read_status(client) for client in clients] == [202] * 8
    assert scenario.list_not_queued_reasons() == []


@pytest.mark.parametrize(
    ("seconds", "size", "reason", "explanation"),
    [
        (0, 0, "smoothing_off", "Smoothing was off."),
        (50, 0, "wait_too_long", "The wait would exceed the maximum queue time."),
        (65, 2000, "body_too_large", "The request body was over 1 MiB."),
        (65, 0, "queue_full", "The queue was full"),
    ],
)
def test_request_log_shows_why_request_was_not_queued(
    scenario, client_as_admin, monkeypatch, seconds, size, reason, explanation
):
    monkeypatch.setattr("dashboard.gateway.stages.admit.MAX_QUEUED_BODY_BYTES", 1000)
    monkeypatch.setattr("dashboard.gateway.request_queue.MAX_QUEUE_LENGTH", 0)
    scenario.enable_smoothing(limit=1, seconds=seconds)
    scenario.fill_window()
    assert read_status(scenario.send_run(size=size)) == 429
    assert scenario.list_not_queued_reasons() == [reason]
    request_id = RequestLog.objects.get(status=429).pk
    assert explanation in client_as_admin.get(reverse("requests:details"), {"id": request_id}).text


def test_requests_queue_behind_rate_limited_request_in_order(scenario):
    scenario.enable_smoothing(limit=2, seconds=120)
    scenario.fill_window()
    scenario.clock.shift(30)
    clients = [scenario.enqueue_run(f"?n={index}") for index in range(4)]
    assert len(scenario.calls) == 3

    scenario.clock.shift(30.2)
    assert [read_status(client) for client in clients[:2]] == [202, 202]
    scenario.clock.shift(1)
    wait_until(lambda: scenario.calls[-1].status == 429)
    # Otherwise the clock shift expires the probe timeout, which counts the probe as accepted.
    wait_until(scenario.has_logged_all_responses)
    scenario.clock.shift(59.2)
    assert [read_status(client) for client in clients[2:]] == [202, 202]
    assert [call.query["n"] for call in scenario.calls[2:] if call.status == 202] == list("0123")


def test_uncounted_routes_and_other_tokens_are_not_queued(scenario, add_token):
    scenario.enable_smoothing(limit=1, seconds=65)
    scenario.fill_window()
    other_token = add_token("nightly", rate_limit=1).remote
    with scenario.enqueue_run():
        assert requests.get(
            f"{scenario.gateway.url}/v1/me", headers=scenario.token.remote.headers
        ).ok
        statuses = [
            read_status(start_run(scenario.gateway, scenario.sandbox, other_token))
            for _ in range(2)
        ]
    assert statuses == [202, 429]


def test_token_with_same_prefix_is_not_queued(scenario, add_token):
    scenario.enable_smoothing(limit=1, seconds=65)
    same_prefix_token = add_token(
        "twin", rate_limit=1, secret=scenario.token.remote.secret[:8].ljust(68, "0")
    )
    runs = (
        start_run(scenario.gateway, scenario.sandbox, same_prefix_token.remote) for _ in range(2)
    )
    assert [read_status(run) for run in runs] == [202, 429]


def test_request_is_not_queued_without_upstream_429(scenario):
    scenario.enable_smoothing(limit=2, seconds=65)
    scenario.fill_window()
    scenario.sandbox.simulate_restart()
    assert read_status(scenario.send_run()) == 202


def test_request_that_would_miss_deadline_is_not_queued(scenario):
    scenario.enable_smoothing(limit=1, seconds=50)
    scenario.fill_window()
    with scenario.send_run() as client:
        response = read_response(client)
        assert (response.status, response.getheader("Retry-After")) == (429, "61")
    scenario.clock.shift(15)
    with scenario.enqueue_run():
        assert read_status(scenario.send_run()) == 429
    assert [call.status for call in scenario.calls] == [202, 429, 429, 429]


def test_request_over_size_limits_is_not_queued(scenario):
    scenario.enable_smoothing(limit=40, seconds=65)
    scenario.fill_window()
    clients = [scenario.enqueue_run(), *(scenario.send_run(size=1_000_000) for _ in range(33))]
    scenario.wait_for_queue_length(34)
    assert read_status(scenario.send_run(size=1_000_000)) == 429
    assert read_status(scenario.send_run(size=2**20 + 1)) == 413
    for client in clients:
        client.close()
    scenario.wait_for_queue_length(0)


def test_raised_limit_is_probed_each_second_until_applied(scenario):
    scenario.sandbox.is_old_version = True
    scenario.enable_smoothing(limit=2, seconds=65)
    scenario.fill_window()
    clients = [scenario.enqueue_run(), scenario.enqueue_run()]
    set_limit(token=scenario.token, limit=10, actor=scenario.actor)
    scenario.gateway.reload_config()
    for call_count in (4, 5, 6):
        scenario.clock.shift(1)
        wait_until(
            lambda call_count=call_count: (
                len(scenario.calls) == call_count and scenario.calls[-1].status == 429
            )
        )
    scenario.sandbox.simulate_restart()
    scenario.clock.shift(1)
    assert [read_status(client) for client in clients] == [202, 202]
    assert scenario.get_gauge().rate_limited_past_hour == 0
    assert RequestLog.objects.count() == 4


def test_probe_timeout_releases_queued_requests(scenario):
    scenario.sandbox.run_seconds = 100
    scenario.enable_smoothing(limit=2, seconds=65)
    scenario.fill_window()
    with scenario.enqueue_run("?wait=true"):
        follower = scenario.enqueue_run()
        scenario.clock.shift(60.2)
        wait_until(lambda: len(scenario.sandbox.runs) == 3)
        assert len(scenario.calls) == 4
        scenario.clock.shift(2)
        assert read_status(follower) == 202


def test_run_with_lost_response_is_not_retried(scenario):
    scenario.enable_smoothing(limit=1, seconds=120)
    scenario.fill_window()
    client = scenario.enqueue_run()
    scenario.sandbox.faults.lose_response("POST", "/v1/api/run")
    scenario.clock.shift(60.2)
    assert read_status(client) == 502
    scenario.wait_for_queue_length(0)
    assert (len(scenario.sandbox.runs), len(scenario.calls)) == (2, 3)
    assert scenario.get_gauge().queued_past_hour == 0


def test_queued_request_is_dropped_on_client_disconnect(scenario):
    scenario.enable_smoothing(limit=2, seconds=65)
    scenario.fill_window()
    disconnecting_client, connected_client = scenario.enqueue_run(), scenario.enqueue_run()
    disconnecting_client.close()
    scenario.wait_for_queue_length(1)
    scenario.clock.shift(60.2)
    assert read_status(connected_client) == 202
    assert len(scenario.sandbox.runs) == 3
    scenario.gateway.flush_records()
    assert RequestLog.objects.get(code="gateway_client_left").counted is False


def test_expired_queue_deadline_returns_upstream_response(scenario):
    scenario.enable_smoothing(limit=1, seconds=65)
    scenario.fill_window()
    client = scenario.enqueue_run()
    scenario.sandbox.faults.return_error("POST", "/v1/api/run", 429, code="rate_limited")
    scenario.clock.shift(66)
    assert read_status(client) == 429


def test_disabling_smoothing_releases_queued_requests(scenario):
    scenario.enable_smoothing(limit=1, seconds=65)
    scenario.fill_window()
    client = scenario.enqueue_run()
    set_smoothing(actor=scenario.actor, token=scenario.token, seconds=0)
    assert read_status(client) == 429
    assert scenario.list_not_queued_reasons() == ["smoothing_off"]


def test_shutdown_releases_queued_requests(scenario):
    scenario.enable_smoothing(limit=2, seconds=65)
    scenario.fill_window()
    clients = [scenario.enqueue_run(), scenario.enqueue_run()]
    scenario.gateway.stop()
    assert [read_status(client) for client in clients] == [429, 429]
    assert scenario.list_not_queued_reasons() == ["gateway_stopping"] * 2
