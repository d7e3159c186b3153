"""Fault tests for processes that are stopped or killed under load."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.faults.load import LoadGenerator, select_test_size
from tests.installation import has_exited
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql

REQUEST_COUNT = select_test_size(short=200, soak=3000)


def test_sigterm_drains_and_logs_in_flight_requests(install, sandbox, token):
    server = install.start_server()
    sandbox.faults.delay_request("GET", "/v1/api/schema", 1.5)

    with ThreadPoolExecutor() as pool, LoadGenerator(token, server.gateway_url) as load:
        load.wait_for_requests(REQUEST_COUNT)
        url = f"{server.gateway_url}/v1/api/schema?workflowId={sandbox.workflows[0].id}"
        slow_response = pool.submit(requests.get, url, headers=token.headers, timeout=60)
        wait_until(lambda: sandbox.find_calls("GET", "/v1/api/schema"))
        assert server.stop() == 0

    assert slow_response.result().status_code == 200
    assert set(load.status_counts) <= {200, 429, None}
    assert install.count_rows("traffic_request") == load.response_count + 1


def test_killed_gateway_restarts_and_possible_loss_is_reported(
    install, token, count_logged_requests
):
    server = install.start_server()
    session = server.sign_in()

    with LoadGenerator(token, server.gateway_url) as load:
        load.wait_for_requests(REQUEST_COUNT)
        server.find_child_process(server.gateway_url).kill()
        killed_at = time.time()
        wait_until(lambda: install.count_rows("traffic_gateway") == 2)
        load.wait_for_requests(REQUEST_COUNT)

    unflushed_count = sum(
        killed_at - 1 < received_at < killed_at + 0.1
        for received_at, status, _ in load.responses
        if status
    )
    assert count_logged_requests(at_least=load.response_count - unflushed_count) <= len(
        load.responses
    )
    assert load.status_counts[None] <= 8, "Only connections open at the kill may fail."
    assert "The gateway process ended (-9); restarting it." in server.output
    assert install.count_rows("traffic_gateway", "NOT stopped") == 2
    wait_until(
        lambda: "its last requests may be missing" in session.get(server.url, timeout=60).text
    )


def test_sigkill_of_supervisor_stops_child_processes(install):
    server = install.start_server()
    children = server.process.children()

    server.process.send_signal(signal.SIGKILL)

    wait_until(lambda: all(map(has_exited, children)))
    with pytest.raises(requests.ConnectionError):
        requests.get(server.gateway_url, timeout=10)
