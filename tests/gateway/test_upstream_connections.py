"""Upstream connections that are old, closing or corrupt: plain, with TLS and through a tunnel."""

import http.client
import socket
import ssl
import struct
import threading

import pytest
import requests
from aiohttp.resolver import DefaultResolver

from dashboard.account.models import Connection
from tests.fixtures.network import PRIVATE_HOST
from tests.gateway.conftest import MockUpstreamServer
from tests.gateway.raw_http import get_error_code, open_socket, read_response
from tests.gateway.test_failure_records import CHUNKED_HEAD, LIST_REQUEST, list_records
from tests.waiting import wait_until

TOKEN_HEADERS = {"Authorization": "Bearer ndr_" + "5c61" * 16}


@pytest.fixture(params=["plain", "tls", "tunnel"])
def upstream(request, nodaro, private_ca, set_network_settings):
    if request.param != "plain":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(private_ca.server_file)
        nodaro.get_request = lambda: accept_tls_connection(nodaro.socket, tls)
        is_tunnel = request.param == "tunnel"
        proxy_url = request.getfixturevalue("forward_proxy").url if is_tunnel else ""
        set_network_settings(SSL_CERT_FILE=private_ca.ca_file, HTTPS_PROXY=proxy_url)
        host = PRIVATE_HOST if is_tunnel else "127.0.0.1"
        Connection.objects.update(api_url=f"https://{host}:{nodaro.server_port}")
    return nodaro


def accept_tls_connection(listener, tls):
    connection, address = listener.accept()
    return tls.wrap_socket(connection, server_side=True), address


def close_connection(call):
    call.close_connection = True


def reset_connection(call):
    call.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    call.connection.close()
    call.close_connection = True


def send_partial_head(call):
    call.wfile.write(b"HTTP/1.1 200 O")
    call.close_connection = True


def fail_on_reuse(upstream, gateway, fault):
    """Pool one connection, and make `upstream` run `fault` on a connection's second request."""

    def handle_request(call):
        if getattr(call, "is_reused", False):
            fault(call)
        else:
            call.is_reused = True
            call.respond(200)

    upstream.script = handle_request
    requests.get(f"{gateway.url}/v1/me").raise_for_status()


@pytest.mark.parametrize(
    ("method", "fault"), [("GET", close_connection), ("HEAD", reset_connection)]
)
def test_safe_request_on_closing_connection_is_retried_and_counted_once(
    upstream, gateway, method, fault
):
    fail_on_reuse(upstream, gateway, fault)

    response = requests.request(method, f"{gateway.url}/v1/api/workflows", headers=TOKEN_HEADERS)

    assert (response.status_code, len(upstream.calls)) == (200, 3)
    _, record = list_records(gateway)
    assert (record.method, record.status, record.counted, record.cause) == (method, 200, True, "")


@pytest.mark.parametrize(
    ("method", "fault", "retry_seconds"),
    [
        ("POST", close_connection, 30),
        ("POST", reset_connection, 30),
        ("PUT", close_connection, 30),
        ("DELETE", close_connection, 30),
        ("GET", send_partial_head, 30),
        ("GET", close_connection, 0),
    ],
)
def test_request_that_nodaro_may_have_processed_is_not_retried(
    nodaro, start_gateway, method, fault, retry_seconds
):
    gateway = start_gateway(upstream_retry_seconds=retry_seconds)
    fail_on_reuse(nodaro, gateway, fault)

    response = requests.request(method, f"{gateway.url}/v1/api/run", headers=TOKEN_HEADERS)

    assert (get_error_code(response), len(nodaro.calls)) == ("gateway_no_answer", 2)


def test_get_on_new_connection_is_not_retried(nodaro, gateway):
    nodaro.script = close_connection

    assert get_error_code(requests.get(f"{gateway.url}/v1/me")) == "gateway_no_answer"
    assert len(nodaro.calls) == 1


def test_retry_that_cannot_connect_stays_counted(nodaro, gateway):
    def stop_server(call):
        nodaro.shutdown()
        nodaro.socket.close()
        call.close_connection = True

    fail_on_reuse(nodaro, gateway, stop_server)

    response = requests.get(f"{gateway.url}/v1/api/workflows", headers=TOKEN_HEADERS)

    assert get_error_code(response) == "gateway_no_answer"
    assert list_records(gateway)[-1].counted


@pytest.mark.parametrize(("max_age_seconds", "expected_counts"), [(0, [1, 2]), (600, [3, 0])])
def test_dns_change_is_followed_after_max_age(
    nodaro, start_gateway, set_network_settings, monkeypatch, max_age_seconds, expected_counts
):
    async def resolve_host(self, host, *_, **__):
        address = {"hostname": host, "host": "127.0.0.1", "port": resolved_server.server_port}
        return [{**address, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    set_network_settings()
    monkeypatch.setattr(DefaultResolver, "resolve", resolve_host)
    Connection.objects.update(api_url=f"http://{PRIVATE_HOST}")
    gateway = start_gateway(upstream_max_age_seconds=max_age_seconds)
    with MockUpstreamServer() as new_server:
        threading.Thread(target=new_server.serve_forever, args=(0.02,), daemon=True).start()
        for resolved_server in (nodaro, new_server, new_server):  # noqa: B007
            requests.post(f"{gateway.url}/v1/echo").raise_for_status()
        new_server.shutdown()

    assert [len(nodaro.calls), len(new_server.calls)] == expected_counts


@pytest.mark.parametrize("corrupt_bytes", [b"zz\r\n", b"2\r\nabcd\r\n"])
def test_corrupt_chunk_cuts_response_while_upstream_stays_open(upstream, gateway, corrupt_bytes):
    first_chunk_received = threading.Event()

    def send_response(call):
        call.wfile.write(CHUNKED_HEAD + b"5\r\nfirst\r\n")
        first_chunk_received.wait(30)
        call.wfile.write(corrupt_bytes)
        call.wait_for_disconnect()

    upstream.script = send_response
    with open_socket(gateway, LIST_REQUEST) as client:
        response = read_response(client)
        assert response.read(5) == b"first"
        first_chunk_received.set()
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            response.read()

    assert upstream.client_disconnected.wait(30)
    wait_until(lambda: [record.cause for record in list_records(gateway)] == ["truncated_response"])
