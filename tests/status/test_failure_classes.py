"""Each failure class, through the real gateway and the sandbox to everything that reports it."""

import html
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import pytest
import requests
from django.utils.html import strip_tags
from prometheus_client.parser import text_string_to_metric_families

from dashboard.alerts.outbox import deliver_alerts
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import CloseReason, Incident
from dashboard.nodaro.limits import get_limit_definition
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.traffic.models import RequestLog
from tests.waiting import wait_until

RUN_PATH = "/v1/api/run"
BATCH_SIZE = 12
METRICS_KEY = "a-key-for-prometheus"
CREDIT_CODES = (
    "insufficient_credits",
    "budget_exceeded",
    "member_cap_exceeded",
    "user_allowance_exceeded",
    "external_wallet_denied",
    "instance_cap_reached",
    "insufficient_app_credits",
)


@dataclass(frozen=True)
class FailureClass:
    cause: str
    inject: Callable = lambda sandbox: None
    code: str = ""
    health: str = "failing"
    json_key: str | None = "errors"
    chart_series: str | None = "Errors"
    uses_gateway: bool = True
    client_timeout_seconds: float = 30
    upstream_read_seconds: float = 30
    response_delay_seconds: float = 0


def return_error(status, code):
    return lambda sandbox: sandbox.faults.return_error("POST", RUN_PATH, status, code=code)


def inject_fault(name, *arguments):
    return lambda sandbox: getattr(sandbox.faults, name)("POST", RUN_PATH, *arguments)


def exhaust_credits(sandbox):
    sandbox.credit_balance = 0


FAILURE_CLASSES = {
    **{
        code: FailureClass("out_of_credits", return_error(402, code), code) for code in CREDIT_CODES
    },
    "500": FailureClass("upstream_error", return_error(500, "internal_error")),
    "edge_502": FailureClass("edge_error", inject_fault("return_edge_error", 502)),
    "client_timeout": FailureClass(
        "response_timeout", inject_fault("hold_response"), client_timeout_seconds=1
    ),
    "gateway_timeout": FailureClass(
        "gateway_failure", inject_fault("hold_response"), upstream_read_seconds=1
    ),
    "dropped_connection": FailureClass("gateway_failure", inject_fault("drop_connection")),
    "truncated": FailureClass("truncated_response", inject_fault("truncate_response")),
    "limiter_503": FailureClass(
        "limiter_down", return_error(503, "rate_limit_unavailable"), json_key="refusals"
    ),
    "429": FailureClass(
        "token_budget",
        return_error(429, "rate_limited"),
        health="degraded",
        json_key="refusals",
        chart_series="Rate limited",
    ),
    "high_latency": FailureClass(
        "high_latency",
        response_delay_seconds=2,
        health="degraded",
        json_key=None,
        chart_series=None,
    ),
    "failed_runs": FailureClass(
        "run_failed", exhaust_credits, "insufficient_credits", chart_series="Failed runs"
    ),
    "failed_runs_without_gateway": FailureClass(
        "run_failed",
        exhaust_credits,
        "insufficient_credits",
        chart_series="Failed runs",
        uses_gateway=False,
    ),
}
# These remedies depend on the token or on the gateway's error code.
REMEDY_EXCERPTS = {
    "429": "Already at the maximum limit",
    "gateway_timeout": "Requests to Nodaro timed out",
    "dropped_connection": "The connection to Nodaro was lost",
}


class RunClient:
    """Starts runs over HTTP, and runs the background jobs on the frozen clock."""

    def __init__(self, failure, sandbox, token, gateway, clock):
        self.failure, self.sandbox, self.token = failure, sandbox, token
        self.gateway, self.clock = gateway, clock
        self.request_count = 0

    def send_requests(self, count, *, timeout_seconds=30, delay_seconds=0):
        url = (self.gateway or self.sandbox).url + RUN_PATH
        body = {"workflowId": self.sandbox.workflows[0].id}

        def send_request(_):
            with suppress(requests.Timeout, requests.exceptions.ChunkedEncodingError):
                requests.post(
                    url, json=body, headers=self.token.remote.headers, timeout=timeout_seconds
                )

        fault = delay_seconds and self.sandbox.faults.hold_response("POST", RUN_PATH)
        with ThreadPoolExecutor(BATCH_SIZE) as executor:
            results = executor.map(send_request, range(count))
            if fault:
                wait_until(lambda: fault.trigger_count == count)
                self.clock.shift(delay_seconds)
                fault.clear()
            list(results)
        self.request_count += count
        if self.gateway:
            wait_until(self._is_fully_recorded)

    def send_failing_requests(self):
        """Send one batch, and return 5 s after sending it."""
        delay_seconds = self.failure.response_delay_seconds
        self.send_requests(
            BATCH_SIZE,
            timeout_seconds=self.failure.client_timeout_seconds,
            delay_seconds=delay_seconds,
        )
        self.advance_clock(5 - delay_seconds)

    def advance_clock(self, seconds):
        self.clock.shift(seconds)
        if self.gateway:
            self.gateway.flush_records()
        if self.failure.cause == "run_failed":
            sync_runs()
        detect_incidents()
        deliver_alerts()

    def _is_fully_recorded(self):
        self.gateway.flush_records()
        return RequestLog.objects.filter(open_at=None).count() == self.request_count


def read_verdict(client):
    """Return the overview's tone, headline and detail, and the health in its header."""
    page = client.get("/").text
    tone, headline, detail = re.search(
        r'class="card verdict (\w+)".*?<h2>(.*?)</h2>.*?<p>(.*?)</p>', page, re.DOTALL
    ).groups()
    health = re.search(r'data-health="(\w+)"', page)[1]
    return tone, html.unescape(headline), html.unescape(strip_tags(detail)), health


def read_chart_totals(client, token):
    page = client.get(f"/tokens/{token.pk}/").text
    pattern = r'id="usage-chart".*?type="application/json">(.*?)</script>'
    chart = json.loads(re.search(pattern, page, re.DOTALL)[1])
    return {series["label"]: sum(filter(None, series["values"])) for series in chart["series"]}


def read_metrics(client):
    """Map each sample's short name and its labels other than the token's to its value."""
    text = client.get("/metrics", headers={"Authorization": f"Bearer {METRICS_KEY}"}).text
    return {
        (
            sample.name.removeprefix("tokendeck_"),
            *(value for name, value in sample.labels.items() if not name.startswith("token")),
        ): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def assert_failure_metrics(metrics, failure, expected_count):
    assert metrics["health", failure.health] == metrics["token_health", failure.health] == 1
    assert metrics["health", "ok"] == 0
    assert metrics["incidents_open", failure.cause] == 1
    if failure.cause == "high_latency":
        assert metrics[("token_latency_p50_seconds",)] == pytest.approx(2, rel=0.15)
    elif failure.cause == "run_failed":
        assert metrics["failed_runs_past_hour", failure.code] == expected_count
    else:
        name = "refusals" if failure.cause == "token_budget" else "failures"
        assert metrics[f"{name}_past_hour", failure.cause] == expected_count
        assert metrics["token_outcomes_last_minute", "success"] == 0


@pytest.mark.parametrize("name", FAILURE_CLASSES)
def test_failure_class_is_reported_everywhere_and_recovers(
    frozen_clock,
    connected,
    add_token,
    start_gateway,
    webhook_destination,
    client_as_support,
    get_status_json,
    settings,
    name,
):
    failure, client = FAILURE_CLASSES[name], client_as_support
    definition = get_limit_definition(failure.cause, "", failure.code)
    remedy = REMEDY_EXCERPTS.get(name, definition.remedy)
    settings.METRICS_KEY, connected.run_seconds = METRICS_KEY, 0
    token = add_token("checkout", rate_limit=120)
    gateway = None
    if failure.uses_gateway:
        gateway = start_gateway(upstream_read_seconds=failure.upstream_read_seconds)
    caller = RunClient(failure, connected, token, gateway, frozen_clock)

    # Healthy: a latency baseline, then one current success.
    for _ in range(20 if failure.cause == "high_latency" else 1):
        caller.send_requests(1)
    caller.advance_clock(5)
    caller.advance_clock(150)
    caller.send_requests(1)
    caller.advance_clock(25)
    success_count = caller.request_count
    tone, _, detail, health = read_verdict(client)
    assert (tone, health, get_status_json()["health"]) == ("good", "ok", "ok")
    assert f"visible for {int(failure.uses_gateway)} of 1 token" in detail

    # The headline, the header and the JSON change within 5 s.
    failure.inject(connected)
    caller.send_failing_requests()
    tone, headline, detail, health = read_verdict(client)
    assert (tone == "good", health) == (False, failure.health)
    assert "checkout" in headline
    assert ("rate limited" if name == "429" else definition.name) in headline
    assert remedy in detail
    status = get_status_json()
    assert (status["health"], status["verdict"]) == (failure.health, headline)
    entry = {"cause": failure.cause, "token_id": token.nodaro_id, "count": BATCH_SIZE}
    for key in ("errors", "refusals"):
        assert status[key] == ([entry] if key == failure.json_key else [])

    # Sustained: one incident, one alert, the charts and the metrics.
    caller.advance_clock(60)
    caller.send_failing_requests()
    failure_count = 2 * BATCH_SIZE
    incident = Incident.objects.get(closed_at=None)
    assert (incident.cause, incident.token) == (failure.cause, token)
    # Latency is assessed per period, and the first slow period includes the last fast request.
    assert incident.count == failure_count + (failure.cause == "high_latency")
    assert f'href="/incidents/{incident.pk}/"' in client.get("/").text
    [opened] = webhook_destination.received
    assert opened["title"].startswith(f"Incident {incident.pk} opened. checkout")
    assert remedy in opened["message"]
    assert_failure_metrics(read_metrics(client), failure, failure_count)
    if failure.chart_series:
        label = "Rate limited" if name == "429" else "Failed"
        assert f"{label}: {failure_count}." in client.get("/").text
        totals = read_chart_totals(client, token)
        assert totals[failure.chart_series] == failure_count
        assert totals["Accepted"] == success_count

    # Recovery.
    connected.faults.clear()
    connected.credit_balance = 1_000_000
    for _ in range(8):
        caller.advance_clock(45)
        caller.send_requests(BATCH_SIZE if failure.cause == "high_latency" else 1)
        caller.advance_clock(5)
    tone, headline, _, health = read_verdict(client)
    assert (tone, health, get_status_json()["health"]) == ("good", "ok", "ok")
    assert headline.endswith("are succeeding.")
    assert Incident.objects.get().close_reason == CloseReason.STOPPED
    [_, closed] = webhook_destination.received
    assert closed["title"].startswith(f"Incident {incident.pk} closed")
    metrics = read_metrics(client)
    assert (metrics["health", "ok"], metrics["incidents_open", failure.cause]) == (1, 0)
