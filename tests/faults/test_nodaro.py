"""Fault tests for a Nodaro that is slow, down, restarted or returning HTML."""

import time

import pytest
import requests

from tests.waiting import wait_until

PAGES = ["/", "/tokens/", "/tokens/1/", "/requests/", "/limits/", "/connection/"]
OUTAGE_SECONDS = 150


def is_in_state(install, state):
    return install.count_rows("connection_connection", f"state = '{state}'")


def assert_pages_load(server, session):
    pages = {path: session.get(server.url + path, timeout=60) for path in PAGES}
    assert {page.status_code for page in pages.values()} == {200}
    assert "checkout" in pages["/"].text


def assert_recovers(install, sandbox, server, token):
    sandbox.faults.clear()
    sandbox.update_token(token, rate_limit=7)
    wait_until(lambda: install.count_rows("tokens_token", "rate_limit = 7"), timeout_seconds=120)
    assert is_in_state(install, "ok")
    assert requests.get(f"{server.gateway_url}/v1/me", headers=token.headers, timeout=60).ok
    assert "Traceback" not in server.output


def test_pages_load_while_nodaro_hangs_stops_or_returns_html(install, sandbox, token):
    hold_fault = sandbox.faults.hold_response("*", "*")
    server = install.start_server()
    session = server.sign_in()
    assert hold_fault.reached.wait(30)
    assert_pages_load(server, session)

    sandbox.stop()
    wait_until(lambda: is_in_state(install, "unreachable"))
    assert install.count_rows("connection_connection", "retry_at > failing_since")
    assert_pages_load(server, session)

    hold_fault.clear()
    sandbox.faults.return_html("*", "*")
    sandbox.simulate_restart()
    sandbox.start()
    assert "The response was not from Nodaro" in install.run_failing_command(
        "limit", "checkout", 60
    )
    assert_pages_load(server, session)

    assert_recovers(install, sandbox, server, token)


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["slow", "down", "html"])
def test_api_calls_back_off_during_long_outage(install, sandbox, token, fault):
    server = install.start_server()
    session = server.sign_in()
    if fault == "slow":
        sandbox.faults.delay_request("*", "*", 60)
    elif fault == "down":
        sandbox.faults.drop_connection("*", "*")
    else:
        sandbox.faults.return_html("*", "*", 502)
    wait_until(lambda: is_in_state(install, "unreachable"), timeout_seconds=90)

    initial_call_count, deadline = len(sandbox.calls), time.monotonic() + OUTAGE_SECONDS
    while time.monotonic() < deadline:
        assert_pages_load(server, session)
        time.sleep(5)

    calls = sandbox.calls[initial_call_count:]
    print(f"\n{len(calls)} calls in {OUTAGE_SECONDS} s: {[call.path for call in calls]}")
    assert len(calls) <= 20, "A healthy Nodaro gets over 40 in that time."
    assert_recovers(install, sandbox, server, token)
