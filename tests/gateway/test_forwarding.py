import gzip
import http.client
import queue
import re
import socket
import struct
import sys
import time

import pytest
import requests

from dashboard.account.models import Connection
from tests.gateway.raw_http import (
    build_request_head,
    get_error_code,
    open_socket,
    read_response,
    send_raw_request,
)


def test_request_is_forwarded_unchanged(nodaro, gateway):
    target = "/v1/a%2Fb/%7e//c;d?x=%2b+y&x=%zz&&z"
    response = send_raw_request(
        gateway,
        f"PUT {target} HTTP/1.1\r\nHost: example.com\r\nAuthorization: Bearer abc\r\n"
        "X-Twice: 1\r\nX-Twice: 2\r\nX-Name: 한국어\r\nContent-Length: 4\r\n\r\n\x00\r\n!",
    )
    [(method, path, headers)] = nodaro.calls
    assert (method, path, response.read()) == ("PUT", target, b"\x00\r\n!")
    assert [
        (name.lower(), value.encode("latin-1").decode()) for name, value in headers.items()
    ] == [
        ("host", nodaro.url.removeprefix("http://")),
        ("authorization", "Bearer abc"),
        ("x-twice", "1"),
        ("x-twice", "2"),
        ("x-name", "한국어"),
        ("content-length", "4"),
    ]


def test_cookie_internal_and_hop_by_hop_headers_are_dropped(nodaro, gateway):
    hop_headers = [("Connection", "X-Hop"), ("X-Hop", "1"), ("Alt-Svc", 'h3=":443"')]
    nodaro.script = lambda call: call.respond(200, headers=[("Set-Cookie", "b=2"), *hop_headers])
    for _ in range(2):
        response = send_raw_request(
            gateway,
            "GET /v1/me HTTP/1.1\r\nHost: a\r\nCookie: a=1\r\nX-Internal-Orchestrator: 1\r\n"
            "X-Forwarded-For: 127.0.0.2\r\nForwarded: for=127.0.0.2\r\nX-Real-IP: 127.0.0.2\r\n"
            "Proxy-Authorization: Basic YTpi\r\nConnection: X-Hop\r\nX-Hop: 1\r\n\r\n",
        )
        assert response.getheaders() == [("content-length", "0")]
    assert [headers.keys() for *_, headers in nodaro.calls] == [["Host"], ["Host"]]


def test_response_is_relayed_unchanged(nodaro, gateway):
    body = gzip.compress(b'{"error": {"code": "rate_limit_exceeded"}}')
    headers = [("content-encoding", "gzip"), ("retry-after", "7"), ("link", "a"), ("link", "b")]
    nodaro.script = lambda call: call.respond(429, body, headers)
    response = send_raw_request(gateway, build_request_head("GET /v1/me"))
    assert (response.status, response.read()) == (429, body)
    assert response.getheaders() == [*headers, ("content-length", str(len(body)))]


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 304), ("DELETE", 204)])
def test_bodyless_response_keeps_connection_usable(nodaro, gateway, method, status):
    nodaro.script = lambda call: call.start_response(
        status, [("Content-Length", "0" if status == 204 else "9")]
    )
    client = http.client.HTTPConnection(gateway.url.removeprefix("http://"), timeout=30)
    for _ in range(2):
        client.request(method, "/v1/me")
        response = client.getresponse()
        assert (response.status, response.read()) == (status, b"")
    client.close()


def test_redirect_is_relayed_without_following(nodaro, gateway):
    nodaro.script = lambda call: call.respond(307, headers=[("Location", f"{nodaro.url}/v1/next")])
    response = requests.get(f"{gateway.url}/v1/me", allow_redirects=False)
    assert (response.status_code, len(nodaro.calls)) == (307, 1)


def test_interim_response_is_skipped(nodaro, gateway):
    nodaro.script = lambda call: (call.start_response(103), call.respond(200, b"ok"))
    response = send_raw_request(gateway, build_request_head("GET /v1/me"))
    assert (response.status, response.read()) == (200, b"ok")


def test_long_error_body_is_streamed(nodaro, gateway):
    def send_unterminated_body(call):
        call.start_response(500, [("Transfer-Encoding", "chunked")])
        call.write_chunk(bytes(20_000))
        call.wait_for_disconnect()

    nodaro.script = send_unterminated_body
    with send_raw_request(gateway, build_request_head("GET /v1/me")) as response:
        assert (response.status, response.read(20_000)) == (500, bytes(20_000))


def test_base_url_change_with_path_applies_without_restart(nodaro, gateway):
    requests.get(f"{gateway.url}/v1/me")
    Connection.objects.update(api_url=f"{nodaro.url}/api")
    requests.get(f"{gateway.url}/v1/me")
    assert [path for _, path, _ in nodaro.calls] == ["/v1/me", "/api/v1/me"]


def test_get_is_retried_only_once_after_connection_drop(nodaro, gateway):
    requests.get(f"{gateway.url}/v1/me")
    nodaro.script = lambda call: setattr(call, "close_connection", True)
    response = requests.get(f"{gateway.url}/v1/api/workflows")
    assert (response.status_code, get_error_code(response)) == (502, "gateway_no_answer")
    assert len(nodaro.calls) == 3


def test_active_stream_is_unbuffered_and_never_times_out(nodaro, start_gateway):
    events = queue.Queue()

    def stream_events(call):
        call.start_response(200, [("Transfer-Encoding", "chunked")])
        while event := events.get():
            call.write_chunk(event)
        call.write_chunk(b"")

    nodaro.script = stream_events
    gateway = start_gateway(
        client_headers_seconds=0.5,
        client_body_seconds=0.5,
        client_idle_seconds=1,
        upstream_read_seconds=1,
    )
    response = send_raw_request(gateway, build_request_head("GET /v1/events"))
    deadline = time.monotonic() + 1.8
    while time.monotonic() < deadline:
        events.put(b"data: 1\n\n")
        assert response.read(9) == b"data: 1\n\n"
    events.put(None)
    assert response.read() == b""


def test_aborted_upstream_stream_aborts_client_connection(nodaro, gateway):
    def abort_stream(call):
        call.start_response(200, [("Transfer-Encoding", "chunked")])
        call.write_chunk(b"half")
        call.close_connection = True

    nodaro.script = abort_stream
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        send_raw_request(gateway, build_request_head("GET /v1/events")).read()


def test_client_disconnect_during_stream_closes_upstream(nodaro, gateway):
    def stream_events(call):
        call.start_response(200, [("Transfer-Encoding", "chunked")])
        call.wait_for_disconnect()

    nodaro.script = stream_events
    with open_socket(gateway, build_request_head("GET /v1/events")) as client:
        read_response(client).close()
    assert nodaro.client_disconnected.wait(30)


def test_upstream_connection_is_reused(nodaro, gateway):
    nodaro.script = lambda call: call.respond(200, b"%d" % call.client_address[1])
    ports = {requests.get(f"{gateway.url}/v1/me").text for _ in range(3)}
    assert len(ports) == 1


def test_upgrade_header_is_ignored(nodaro, gateway, caplog):
    """Java's HttpClient offers HTTP/2 with every request to a plain http URL."""
    upgrade_head = "/v1/api/run HTTP/1.1\r\nHost: a\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    upgrade_head += "Connection: Upgrade, HTTP2-Settings"
    chunked_body = "2\r\n[]\r\n0\r\n\r\n"
    bodies = {
        f"POST {upgrade_head}\r\nContent-Length: 2\r\n\r\n{{}}": b"{}",
        f"GET {upgrade_head}\r\n\r\n": b"",
        f"POST {upgrade_head}, close\r\nTransfer-Encoding: chunked\r\n\r\n{chunked_body}": b"[]",
    }
    with open_socket(gateway, "") as client:
        for request, body in bodies.items():
            client.sendall(request.encode())
            assert read_response(client).read() == body
    assert [len(headers) for *_, headers in nodaro.calls] == [2, 1, 2]
    assert caplog.text == ""


def test_long_response_header_is_relayed(nodaro, gateway):
    nodaro.script = lambda call: call.respond(302, headers=[("Location", "a" * 20_000)])
    assert (
        send_raw_request(gateway, build_request_head("GET /v1/me")).getheader("Location")
        == "a" * 20_000
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's TCP statistics")
def test_short_response_is_sent_in_one_packet(nodaro, gateway):
    nodaro.script = lambda call: call.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
    with open_socket(gateway, build_request_head("GET /v1/me")) as client:
        assert read_response(client).read() == b"ok"
        tcp_info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 156)
    assert struct.unpack("152xI", tcp_info) == (1,)  # tcpi_data_segs_in


def test_pipelined_responses_keep_request_order(nodaro, gateway):
    request_head = "POST /v1/upload HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n"
    text = f"{request_head}\r\n1{request_head}\r\n2{request_head}Connection: close\r\n\r\n3"
    with open_socket(gateway, text) as client, client.makefile("rb") as responses:
        assert re.findall(rb"\r\n\r\n(.)", responses.read()) == [b"1", b"2", b"3"]
