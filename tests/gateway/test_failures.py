import threading

import pytest
import requests

from tests.gateway.raw_http import (
    build_request_head,
    get_error_code,
    open_socket,
    read_response,
    send_raw_request,
)
from tests.waiting import wait_until


def test_invalid_request_is_rejected_without_forwarding(nodaro, gateway):
    upstream_host = nodaro.url.removeprefix("http://")
    expected = {
        "GET /health": (404, "gateway_not_found"),
        "GET /v1": (404, "gateway_not_found"),
        "GET /%761/me": (404, "gateway_not_found"),
        f"GET //{upstream_host}/v1/me": (404, "gateway_not_found"),
        f"GET http://{upstream_host}/v1/me": (400, "gateway_bad_path"),
        f"CONNECT {upstream_host}": (400, "gateway_bad_path"),
        "GET /v1/../config.js": (400, "gateway_bad_path"),
        "GET /v1/%2e%2E/config.js": (400, "gateway_bad_path"),
        "GET /v1/.%2e%2fconfig.js": (400, "gateway_bad_path"),
        "GET /v1/..%5cconfig.js": (400, "gateway_bad_path"),
        "GET /v1/..;/config.js": (400, "gateway_bad_path"),
        "GET /v1/api/./run": (400, "gateway_bad_path"),
        "GET /v1/..": (400, "gateway_bad_path"),
        "GET /v1/two words": (400, "gateway_bad_request"),
        "GET /v1/" + "a" * 40_000: (431, "gateway_headers_too_large"),
    }
    responses = {line: send_raw_request(gateway, build_request_head(line)) for line in expected}
    assert {
        line: (response.status, get_error_code(response)) for line, response in responses.items()
    } == expected
    assert nodaro.calls == []


@pytest.mark.parametrize(
    ("size", "terminator"), [(33_000, "\r\n\r\n"), (33_000, ""), (2_000_000, "")]
)
def test_oversized_headers_return_431_before_terminator(nodaro, gateway, size, terminator):
    response = send_raw_request(
        gateway, f"GET /v1/me HTTP/1.1\r\nHost: a\r\nX-Big: {'a' * size}{terminator}"
    )
    assert (response.status, get_error_code(response)) == (431, "gateway_headers_too_large")


@pytest.mark.parametrize("hosts", ["", "Host: a\r\nHost: b\r\n"])
def test_missing_or_duplicate_host_returns_400(nodaro, gateway, hosts):
    response = send_raw_request(gateway, f"GET /v1/me HTTP/1.1\r\n{hosts}\r\n")
    assert (response.status, get_error_code(response), nodaro.calls) == (
        400,
        "gateway_bad_request",
        [],
    )


def test_body_does_not_count_toward_header_limit(nodaro, gateway):
    body = "a" * 100_000
    response = send_raw_request(
        gateway, build_request_head("POST /v1/upload", "Content-Length: 100000") + body
    )
    assert response.read() == body.encode()


@pytest.mark.parametrize("invalid_bytes", [b"garbage", b"GET /v1/no-host HTTP/1.1\r\n\r\n"])
def test_invalid_pipelined_request_preserves_previous_response(nodaro, gateway, invalid_bytes):
    may_respond = threading.Event()
    nodaro.script = lambda call: (may_respond.wait(30), call.respond(202))
    with open_socket(
        gateway, build_request_head("POST /v1/api/run", "Content-Length: 0")
    ) as client:
        wait_until(lambda: nodaro.calls)
        client.sendall(invalid_bytes)
        # After this round trip, the gateway has read `invalid_bytes`.
        send_raw_request(gateway, build_request_head("GET /elsewhere"))
        may_respond.set()
        assert (read_response(client).status, client.recv(1)) == (202, b"")


def test_idle_connection_closes_after_early_response(nodaro, start_gateway):
    head = build_request_head("POST /elsewhere", "Content-Length: 4")
    with open_socket(start_gateway(client_idle_seconds=0.5), head) as client:
        assert get_error_code(read_response(client)) == "gateway_not_found"
        client.sendall(b"late")
        assert client.recv(1) == b""


def test_stalled_client_receives_408(nodaro, start_gateway):
    gateway = start_gateway(client_headers_seconds=0.5, client_body_seconds=0.5)
    partial_requests = [
        "",
        "GET /v1/me HT",
        build_request_head("POST /v1/upload", "Content-Length: 9") + "half",
    ]
    for client in [open_socket(gateway, text) for text in partial_requests]:
        with client:
            response = read_response(client)
            assert (response.status, get_error_code(response)) == (408, "gateway_client_stalled")


def test_client_write_timeout_closes_upstream(nodaro, start_gateway):
    def stream_forever(call):
        call.start_response(200, [("Transfer-Encoding", "chunked")])
        try:
            while True:
                call.write_chunk(bytes(2**16))
        finally:
            nodaro.client_disconnected.set()

    nodaro.script = stream_forever
    with open_socket(start_gateway(client_write_seconds=0.5), build_request_head("GET /v1/export")):
        assert nodaro.client_disconnected.wait(30)


def test_request_before_connect_returns_503(gateway):
    response = requests.get(f"{gateway.url}/v1/me")
    assert (response.status_code, get_error_code(response)) == (503, "gateway_not_connected")


def test_gateway_recovers_after_upstream_outage(connected, gateway, caplog):
    connected.stop()
    for _ in range(2):
        response = requests.get(f"{gateway.url}/v1/version")
        assert (response.status_code, get_error_code(response)) == (502, "gateway_unreachable")
    assert caplog.text.count("Cannot connect to Nodaro") == 1
    connected.start()
    assert requests.get(f"{gateway.url}/v1/version").ok


def test_upstream_read_timeout_returns_504(nodaro, start_gateway):
    nodaro.script = lambda call: call.wait_for_disconnect()
    response = requests.get(f"{start_gateway(upstream_read_seconds=0.5).url}/v1/me")
    assert (response.status_code, get_error_code(response)) == (504, "gateway_timeout")
    assert nodaro.client_disconnected.wait(30)


def test_non_http_upstream_response_returns_502(nodaro, gateway):
    nodaro.script = lambda call: call.wfile.write(b"SSH-2.0\r\n\r\n")
    assert get_error_code(requests.get(f"{gateway.url}/v1/me")) == "gateway_no_answer"


def test_request_exceeding_drain_timeout_returns_503(nodaro, start_gateway):
    nodaro.script = lambda call: call.wait_for_disconnect()
    gateway = start_gateway(drain_seconds=0)
    with open_socket(gateway, build_request_head("GET /v1/me")) as client:
        wait_until(lambda: nodaro.calls)
        gateway.stop()
        response = read_response(client)
        assert (response.status, get_error_code(response)) == (503, "gateway_stopping")
