from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.waiting import wait_until


def test_fault_honors_after_and_times(sandbox, call_sandbox):
    sandbox.faults.return_error("GET", "/v1/m*", 503, after=1, times=2)

    assert call_sandbox("GET", "/v1/version").status_code == 200
    assert [call_sandbox("GET", "/v1/me").status_code for _ in range(4)] == [200, 503, 503, 200]
    assert [call.status for call in sandbox.find_calls("*", "/v1/me")] == [200, 503, 503, 200]


def test_fault_without_times_lasts_until_cleared(sandbox, call_sandbox):
    sandbox.faults.return_html("*", "*", 502)

    assert all(call_sandbox("GET", "/v1/me").text.startswith("<!doctype") for _ in range(3))
    sandbox.faults.clear()
    assert call_sandbox("GET", "/v1/me").json()["data"]["email"] == sandbox.email


@pytest.mark.parametrize(("fault", "created_count"), [("drop_connection", 0), ("lose_response", 1)])
def test_connection_fault_closes_before_or_after_handling(
    sandbox, call_sandbox, fault, created_count
):
    getattr(sandbox.faults, fault)("POST", "/v1/api-tokens")

    with pytest.raises(requests.ConnectionError):
        call_sandbox("POST", "/v1/api-tokens", {"name": "checkout"})

    assert len(sandbox.tokens) == created_count


def test_delayed_request_is_handled_after_client_timeout(sandbox):
    sandbox.faults.delay_request("POST", "/v1/api-tokens", 0.5)
    url, login = f"{sandbox.url}/v1/api-tokens", sandbox.create_login_headers()

    with pytest.raises(requests.ReadTimeout):
        requests.post(url, json={"name": "checkout"}, headers=login, timeout=(30, 0.01))

    assert wait_until(lambda: sandbox.tokens)


def test_held_response_reflects_state_at_arrival(sandbox, call_sandbox):
    fault = sandbox.faults.hold_response("GET", "/v1/api-tokens")

    with ThreadPoolExecutor() as pool:
        pending_response = pool.submit(call_sandbox, "GET", "/v1/api-tokens")
        assert fault.reached.wait(30)
        sandbox.add_token("late")
        fault.clear()

    assert pending_response.result().json() == {"data": []}


def test_ignored_patch_returns_unmodified_token(sandbox, call_sandbox):
    token = sandbox.add_token("checkout")
    sandbox.faults.ignore_patch()

    response = call_sandbox("PATCH", f"/v1/api-tokens/{token.id}", {"rateLimit": 60})

    assert response.json()["data"]["rateLimit"] == token.rate_limit == 30


def test_restart_aborts_open_requests_and_reuses_port(sandbox, call_sandbox):
    fault, url = sandbox.faults.hold_response("GET", "/v1/me", times=1), sandbox.url

    with ThreadPoolExecutor() as pool:
        pending_response = pool.submit(call_sandbox, "GET", "/v1/me")
        assert fault.reached.wait(30)
        sandbox.stop()
    sandbox.start()

    assert isinstance(pending_response.exception(), requests.ConnectionError)
    assert sandbox.url == url
    assert call_sandbox("GET", "/v1/me").status_code == 200


def test_edge_error_returns_html_page(sandbox, call_sandbox):
    sandbox.faults.return_edge_error("GET", "/v1/me", 524)

    response = call_sandbox("GET", "/v1/me")

    assert response.status_code == 524
    assert response.headers["Content-Type"].startswith("text/html")


def test_truncated_response_closes_connection_within_body(sandbox, call_sandbox):
    sandbox.faults.truncate_response("GET", "/v1/me", times=1)

    with pytest.raises(requests.exceptions.ChunkedEncodingError, match="IncompleteRead"):
        call_sandbox("GET", "/v1/me")
    assert call_sandbox("GET", "/v1/me").json()["data"]["email"] == sandbox.email
