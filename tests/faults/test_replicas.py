"""Several web and gateway processes on one database."""

import time
from functools import partial
from subprocess import PIPE, Popen

import pytest
import requests

from tests.faults.load import LoadGenerator, select_test_size
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql

REQUEST_COUNT = select_test_size(short=150, soak=6000)
SYNCHRONIZED_CALL_SCRIPT = """
import sys
from dashboard.account.client import get_connected_api
print("ready", flush=True)
sys.stdin.read()
get_connected_api().get_profile()
"""


def test_counts_stay_exact_when_web_and_gateway_replicas_are_killed(
    install, sandbox, token, count_logged_requests
):
    killed_web = install.start_server("--only", "web")
    wait_until(lambda: install.count_rows("storage_lease", "name = 'jobs'"))
    web = install.start_server("--only", "web")
    killed_gateway, gateway = (install.start_server("--only", "gateway") for _ in range(2))

    with LoadGenerator(token, killed_gateway.gateway_url, gateway.gateway_url) as initial_load:
        initial_load.wait_for_requests(REQUEST_COUNT)
    assert (
        count_logged_requests(at_least=initial_load.response_count) == initial_load.response_count
    )
    accepted_sql = "SELECT sum(accepted) FROM traffic_usage WHERE step = 60"
    accepted_calls = [
        call for call in sandbox.find_calls("GET", "/v1/api/workflows") if call.status == 200
    ]
    assert install.execute_sql(accepted_sql) == [(len(accepted_calls),)]

    with LoadGenerator(token, killed_gateway.gateway_url, gateway.gateway_url) as load:
        killed_web.kill()
        killed_gateway.kill()
        killed_at = time.time()
        load.wait_for_requests(REQUEST_COUNT)

    assert all(status for _, status, url in load.responses if url == gateway.gateway_url)
    unflushed_count = sum(
        received_at > killed_at - 1
        for received_at, status, url in load.responses
        if status and url == killed_gateway.gateway_url
    )
    total_count = initial_load.response_count + load.response_count
    assert count_logged_requests(at_least=total_count - unflushed_count) <= total_count + 2
    difference_sql = (
        "SELECT sum(requests) - (SELECT count(*) FROM traffic_request) FROM traffic_usage"
    )
    assert install.execute_sql(f"{difference_sql} WHERE step = 60") == [(0,)]
    assert requests.get(f"{web.url}/healthz", timeout=10).ok


def test_concurrent_processes_refresh_login_once(install, sandbox, token):
    sandbox.logins.expire_jwts()
    sandbox.calls.clear()
    sandbox.faults.delay_request("POST", "*/auth/v1/token", 0.3)
    command = [*install.command, "shell", "--no-imports", "--command", SYNCHRONIZED_CALL_SCRIPT]
    start_process = partial(Popen, command, env=install.environment, stdin=PIPE, stdout=PIPE)

    with start_process() as first, start_process() as second, start_process() as third:
        processes = [first, second, third]
        for process in processes:
            assert process.stdout.readline() == b"ready\n"
        for process in processes:
            process.stdin.close()

    assert [process.returncode for process in processes] == [0, 0, 0]
    assert len(sandbox.find_calls("POST", "*/auth/v1/token")) == 1
