"""A retired gateway, its replacement, and the health checks."""

import pytest
import requests

from dashboard.traffic.models import RequestLog
from dashboard.tuning.services import set_smoothing
from tests.gateway.raw_http import (
    build_request_head,
    get_error_code,
    open_socket,
    read_response,
    read_status,
    start_run,
)
from tests.waiting import wait_until


def retire_gateway(gateway):
    gateway.lifecycle.retiring.set()
    wait_until(lambda: not gateway.is_accepting)


def test_health_checks_are_neither_forwarded_nor_logged(nodaro, gateway):
    for method in ("GET", "HEAD"):
        for path in ("/healthz", "/readyz?probe=1"):
            assert requests.request(method, gateway.url + path, timeout=30).status_code == 200

    gateway.flush_records()
    assert (nodaro.calls, RequestLog.objects.count()) == ([], 0)


def test_readiness_fails_until_connected(gateway):
    response = requests.get(f"{gateway.url}/readyz", timeout=30)

    assert (response.status_code, response.text) == (503, "not connected to Nodaro\n")
    assert requests.get(f"{gateway.url}/healthz", timeout=30).ok


@pytest.mark.parametrize(("path", "status"), [("/v1/me", 200), ("/healthz", 200), ("/readyz", 503)])
def test_idle_connection_gets_one_more_response_after_retirement(nodaro, gateway, path, status):
    with open_socket(gateway, build_request_head("GET /healthz")) as client:
        assert read_response(client).read() == b"ok\n"
        retire_gateway(gateway)

        client.sendall(build_request_head(f"GET {path}").encode())
        response = read_response(client)

        assert (response.status, response.headers["Connection"]) == (status, "close")
        wait_until(lambda: not gateway.is_running)


def test_retired_gateway_exits_after_idle_timeout(start_gateway):
    gateway = start_gateway(client_idle_seconds=0.5)
    with open_socket(gateway, build_request_head("GET /healthz")) as client:
        read_response(client).read()
        retire_gateway(gateway)

        wait_until(lambda: not gateway.is_running)


def test_request_exceeding_retire_timeout_returns_503(nodaro, start_gateway):
    nodaro.script = lambda call: call.wait_for_disconnect()
    gateway = start_gateway(drain_seconds=0)
    gateway.lifecycle.retire_timeout_seconds = 0
    with open_socket(gateway, build_request_head("GET /v1/me")) as client:
        wait_until(lambda: nodaro.calls)
        retire_gateway(gateway)

        assert get_error_code(read_response(client)) == "gateway_stopping"


def test_replacement_continues_retry_after_of_retired_gateway(
    frozen_clock, connected, start_gateway, add_token
):
    token = add_token("checkout", rate_limit=2).remote
    old_gateway = start_gateway()
    assert [read_status(start_run(old_gateway, connected, token)) for _ in range(2)] == [202, 202]
    old_gateway.flush_records()
    retire_gateway(old_gateway)
    frozen_clock.shift(20.5)

    with start_run(start_gateway(), connected, token) as client:
        response = read_response(client)

    assert (response.status, response.headers["Retry-After"]) == (429, "41")


def test_retired_gateway_and_replacement_both_release_queue_at_window_end(
    frozen_clock, connected, start_gateway, add_token, actor
):
    token = add_token("checkout", rate_limit=2)
    set_smoothing(actor=actor, token=token, seconds=65)
    old_gateway, new_gateway = start_gateway(), start_gateway()
    for _ in range(2):
        assert read_status(start_run(old_gateway, connected, token.remote)) == 202
    clients = [start_run(old_gateway, connected, token.remote)]
    wait_until(lambda: old_gateway.queued_request_count)
    old_gateway.flush_records()
    retire_gateway(old_gateway)
    frozen_clock.shift(30)
    clients.append(start_run(new_gateway, connected, token.remote))
    wait_until(lambda: new_gateway.queued_request_count)

    frozen_clock.shift(30.2)

    assert [read_status(client) for client in clients] == [202, 202]
    assert len(connected.runs) == 4
    wait_until(lambda: not old_gateway.is_running)
