"""Reloads under load, with streams and `?wait=true` runs open."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from aiohttp import web

from dashboard.demo.sandbox.faults import Fault
from tests.faults.load import LoadGenerator
from tests.runtime.reloading import reload_server
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql

COVERAGE_GAPS_SCRIPT = """
from datetime import UTC, datetime
from dashboard.traffic.queries.gateway_status import list_coverage_gaps
print(list_coverage_gaps(since=datetime(2020, 1, 1, tzinfo=UTC)))
"""


def serve_event_streams(sandbox, finish_event):
    """Make each stream send numbered events until `finish_event` is set."""

    async def send_events(request, _handler):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        event_count = 0
        while not finish_event.is_set():
            await response.write(b"data: %d\n\n" % event_count)
            event_count += 1
            await asyncio.sleep(0.1)
        await response.write(b"data: end\n\n")
        return response

    fault = Fault("GET", "*/stream", send_events)
    sandbox.faults.faults.append(fault)
    return fault


def poll_dashboard(url, finish_event):
    with requests.Session() as client:
        statuses = set()
        while not finish_event.wait(0.05):
            statuses.add(client.get(f"{url}/healthz", timeout=60).status_code)
        return statuses


@pytest.mark.parametrize(
    ("reload_count", "rate"), [(2, 50), pytest.param(10, 200, marks=pytest.mark.soak)]
)
def test_reloads_under_load_fail_no_request_and_log_each_once(
    install, sandbox, token, count_logged_requests, reload_count, rate
):
    run_token = sandbox.add_token("runs", rate_limit=120)
    finish_event = threading.Event()
    streaming = serve_event_streams(sandbox, finish_event)
    held_runs = sandbox.faults.hold_response("POST", "/v1/api/run")
    server = install.start_server()
    stream_url = f"{server.gateway_url}/v1/workflow-executions/1/stream"
    run_url = f"{server.gateway_url}/v1/api/run?wait=true"
    run_body = {"workflowId": sandbox.workflows[0].id}
    options = {"headers": run_token.headers, "timeout": 600}
    streams, runs, started_at = [], [], time.monotonic()

    with (
        ThreadPoolExecutor(2 * reload_count + 1) as pool,
        LoadGenerator(token, server.gateway_url, rate=rate) as load,
    ):
        dashboard_statuses = pool.submit(poll_dashboard, server.url, finish_event)
        try:
            for _ in range(reload_count):
                streams.append(pool.submit(lambda: requests.get(stream_url, **options).text))
                runs.append(
                    pool.submit(lambda: requests.post(run_url, json=run_body, **options).json())
                )
                wait_until(lambda: streaming.trigger_count == held_runs.trigger_count == len(runs))
                assert reload_server(server).startswith("Reload complete")
                load.wait_for_requests(rate)
            assert not any(future.done() for future in [*streams, *runs])
        finally:
            finish_event.set()
            held_runs.clear()

    print(f"\n{load.response_count} requests in {time.monotonic() - started_at:.0f} s")
    assert set(load.status_counts) <= {200, 429}
    assert dashboard_statuses.result() == {200}
    assert [run.result()["status"] for run in runs] == ["completed"] * reload_count
    for stream in streams:
        *events, last_event = stream.result().split()[1::2]
        assert (events, last_event) == ([str(index) for index in range(len(events))], "end")
    wait_until(lambda: len(server.process.children()) == 2)
    expected_count = load.response_count + 2 * reload_count
    assert count_logged_requests(at_least=expected_count) == expected_count
    assert install.count_rows("traffic_request") == expected_count
    assert install.count_rows("traffic_gateway", "stopped") == reload_count
    assert install.run_command("shell", "--no-imports", "-c", COVERAGE_GAPS_SCRIPT) == "[]\n"
    assert server.stop() == 0
    assert "Traceback" not in server.output
    assert "ended" not in server.output
