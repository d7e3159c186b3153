"""`UpstreamClient`, with the test acting as the server to control the order of events."""

import asyncio
import random
import select
import socket
import ssl
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop
from aiohttp import TCPConnector

from dashboard.gateway.errors import GatewayFailure
from dashboard.gateway.timeouts import GatewayTimeouts
from dashboard.gateway.transport.upstream_client import UpstreamClient

PAYLOAD_TOO_LARGE_RESPONSE = b"HTTP/1.1 413 Payload Too Large\r\nContent-Length: 3\r\n\r\nbig"
LARGE_BODY_BYTES = 32 * 2**20


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "certificate.pem"
    openssl_command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        " -subj /CN=nodaro -addext subjectAltName=IP:127.0.0.1"
    )
    command = [*openssl_command.split(), "-keyout", path, "-out", path]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture
def trusted_certificate(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))


@pytest.fixture
def thread_pool():
    with ThreadPoolExecutor() as pool:
        yield pool


@pytest.fixture
def start_upstream(thread_pool, certificate):
    """A function that returns a URL, and a future of the first connection that sends data."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)

    def accept_connection(scheme):
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if scheme == "https":
            connection = tls.wrap_socket(connection, server_side=True)
        connection.recv(1)
        return connection

    def start_server(scheme, host="127.0.0.1"):
        return f"{scheme}://{host}:{listener.getsockname()[1]}", thread_pool.submit(
            accept_connection, scheme
        )

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        yield start_server


@pytest.fixture
def post_upstream(thread_pool):
    async def send_request(url, body):
        upstream = UpstreamClient(GatewayTimeouts())
        upstream.open_pool()
        upstream.set_base_url(url)
        try:
            async with asyncio.timeout(30):
                connection = await upstream.acquire_connection()
                response = await upstream.send_request(connection, "POST", "/v1/api/run", [], body)
                result = response.status, await response.body.read()
            response.release_connection()
            return result
        finally:
            await upstream.close_pool()

    # Playwright may have a loop running in this thread.
    return lambda url, body: thread_pool.submit(uvloop.run, send_request(url, body))


def respond_and_reset(connection):
    with connection:
        connection.sendall(PAYLOAD_TOO_LARGE_RESPONSE)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("remaining_chunks", [0, 2])
def test_early_response_survives_failed_write(
    trusted_certificate, start_upstream, post_upstream, scheme, remaining_chunks
):
    url, connection = start_upstream(scheme)

    async def generate_body():
        yield b"first"
        # Blocks the event loop, so the response and the reset arrive before the next write.
        respond_and_reset(connection.result())
        for _ in range(remaining_chunks):
            yield b"more"

    assert post_upstream(url, generate_body()).result() == (413, b"big")


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_early_response_survives_reset_during_buffered_upload(
    trusted_certificate, start_upstream, post_upstream, scheme
):
    url, connection = start_upstream(scheme)
    future = post_upstream(url, bytes(LARGE_BODY_BYTES))

    respond_and_reset(connection.result())

    assert future.result() == (413, b"big")


def test_large_response_is_complete_over_tls(trusted_certificate, start_upstream, post_upstream):
    url, connection = start_upstream("https")
    body = random.Random(0).randbytes(2**22)
    future = post_upstream(url, b"")

    with connection.result() as server:
        server.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        assert future.result() == (200, body)


def test_reset_without_response_raises_no_response(start_upstream, post_upstream):
    url, connection = start_upstream("http")

    async def generate_body():
        yield b"first"
        connection.result().close()
        yield b"more"

    assert post_upstream(url, generate_body()).exception().failure is GatewayFailure.NO_RESPONSE


def test_untrusted_certificate_raises_unreachable(start_upstream, post_upstream, caplog):
    url, connection = start_upstream("https")

    assert post_upstream(url, b"secret").exception().failure is GatewayFailure.UNREACHABLE
    assert isinstance(connection.exception(), OSError)
    assert "certificate verify failed" in caplog.text


def test_hostname_mismatch_raises_unreachable(
    trusted_certificate, start_upstream, post_upstream, caplog
):
    url, connection = start_upstream("https", "localhost")

    assert post_upstream(url, b"secret").exception().failure is GatewayFailure.UNREACHABLE
    assert isinstance(connection.exception(), OSError)
    assert "Hostname mismatch" in caplog.text


@pytest.fixture
def start_pre_tls_upstream(monkeypatch, thread_pool, certificate):
    """A function that returns an https URL whose server runs `action` before the handshake."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    create_connection = TCPConnector._wrap_create_connection

    def send_response(connection):
        with tls.wrap_socket(connection, server_side=True) as tls_connection:
            tls_connection.recv(2**16)
            tls_connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nreal")

    def start_server(action):
        async def connect_and_run_action(*arguments, **options):
            transport, protocol = await create_connection(*arguments, **options)
            action(connection := listener.accept()[0])
            while not transport.is_closing() and is_readable(transport):
                await asyncio.sleep(0)
            thread_pool.submit(send_response, connection)
            return transport, protocol

        monkeypatch.setattr(TCPConnector, "_wrap_create_connection", connect_and_run_action)
        return f"https://127.0.0.1:{listener.getsockname()[1]}"

    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield start_server


def is_readable(transport):
    return select.select([transport.get_extra_info("socket").fileno()], [], [], 0.05)[0]


def test_bytes_before_tls_handshake_are_discarded(
    trusted_certificate, start_pre_tls_upstream, post_upstream
):
    url = start_pre_tls_upstream(lambda connection: connection.sendall(PAYLOAD_TOO_LARGE_RESPONSE))

    assert post_upstream(url, b"").result() == (200, b"real")


def test_disconnect_before_tls_handshake_raises_unreachable(
    trusted_certificate, start_pre_tls_upstream, post_upstream
):
    url = start_pre_tls_upstream(socket.socket.close)

    assert post_upstream(url, b"").exception().failure is GatewayFailure.UNREACHABLE


def test_failed_handshake_tries_next_address(
    trusted_certificate, start_upstream, post_upstream, monkeypatch
):
    url, connection = start_upstream("https")
    with socket.create_server(("127.0.0.1", 0)) as failing_listener:
        ports = [failing_listener.getsockname()[1], int(url.rpartition(":")[2])]

        async def resolve_host(self, host, *_, **__):
            address = {"hostname": host, "host": host, "family": socket.AF_INET}
            return [{**address, "port": port, "proto": 0, "flags": 0} for port in ports]

        monkeypatch.setattr(TCPConnector, "_resolve_host", resolve_host)
        future = post_upstream(url, b"")
        failing_listener.accept()[0].close()
        respond_and_reset(connection.result())

    assert future.result() == (413, b"big")
