import random
import time
from collections import Counter

import pytest
import requests

from dashboard.traffic.models import RequestLog
from tests.gateway.raw_http import open_socket, read_response

pytestmark = pytest.mark.usefixtures("frozen_clock")


def send_counted_request(gateway, token, method="GET"):
    url = f"http://127.0.0.1:{gateway.port}/v1/api/workflows"
    return requests.request(method, url, headers=token.remote.headers)


@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_budget_429_has_retry_after_until_window_end(frozen_clock, add_token, gateway, method):
    token = add_token("checkout", rate_limit=2)
    assert send_counted_request(gateway, token).ok
    frozen_clock.shift(20.5)
    assert send_counted_request(gateway, token).ok
    assert send_counted_request(gateway, token, method).headers["Retry-After"] == "41"
    frozen_clock.shift(39)
    assert send_counted_request(gateway, token, method).headers["Retry-After"] == "2"
    gateway.flush_records()
    assert RequestLog.objects.latest("sent_at").retry_after == 2


def test_late_burst_gets_retry_after_for_current_window(frozen_clock, add_token, gateway):
    token = add_token("checkout", rate_limit=5)
    assert send_counted_request(gateway, token).ok
    frozen_clock.shift(30)
    text = "GET /v1/api/workflows HTTP/1.1\r\nHost: a\r\n"
    text += f"Authorization: Bearer {token.remote.secret}\r\n\r"
    clients = [open_socket(gateway, text) for _ in range(20)]
    for client in clients:
        client.sendall(b"\n")
    retry_after_counts = Counter(
        read_response(client).getheader("Retry-After") for client in clients
    )
    for client in clients:
        client.close()
    assert retry_after_counts == {None: 4, "31": 16}


def test_budget_429_is_otherwise_unchanged(connected, add_token, gateway):
    token = add_token("checkout", rate_limit=1)
    connected.spend_budget(token.remote)
    direct = requests.get(f"{connected.url}/v1/api/workflows", headers=token.remote.headers)
    proxied = send_counted_request(gateway, token)
    assert proxied.headers.pop("Retry-After") == "61"
    assert (proxied.content, proxied.headers) == (direct.content, direct.headers)


def test_other_429s_are_unchanged(connected, token, gateway):
    connected.faults.return_error(
        "GET", "*/workflows", 429, code="rate_limited", headers={"Retry-After": "7"}, times=1
    )
    connected.faults.return_html("GET", "*/workflows", 429, times=1)
    connected.faults.return_error("POST", "/v1/webhooks/*", 429, code="rate_limited")
    responses = [
        send_counted_request(gateway, token),
        send_counted_request(gateway, token),
        requests.post(f"{gateway.url}/v1/webhooks/abc", headers=token.remote.headers),
    ]
    assert [response.headers.get("Retry-After") for response in responses] == ["7", None, None]


def test_retry_after_uses_window_from_other_gateway(frozen_clock, add_token, start_gateway):
    token = add_token("checkout", rate_limit=1)
    first, second = start_gateway(), start_gateway()
    assert send_counted_request(first, token).ok
    first.flush_records()
    second.reload_config()
    frozen_clock.shift(45)
    assert send_counted_request(second, token).headers["Retry-After"] == "16"


def test_single_client_honoring_retry_after_succeeds_on_first_retry(
    frozen_clock, connected, add_token, gateway
):
    rng = random.Random(1)
    connected.clock = lambda: time.time() + rng.uniform(0.02, 0.15)
    token = add_token("checkout", rate_limit=3)
    connected.spend_budget(token.remote)  # The gateway starts in the middle of a window.
    retry_results, margins = [], []
    while len(retry_results) < 100:
        frozen_clock.shift(rng.expovariate(1 / rng.choice([0.1, 5, 20])))
        if (response := send_counted_request(gateway, token)).status_code == 429:
            retry_after = int(response.headers["Retry-After"])
            margins.append(retry_after - connected.get_reset_seconds(token.remote))
            frozen_clock.shift(retry_after)
            retry_results.append(send_counted_request(gateway, token).ok)
    assert sum(retry_results) >= 97
    assert sum(0 < margin < 3 for margin in margins) >= 95
