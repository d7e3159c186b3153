"""Each client limit, on both ports, against a real process with capped memory and descriptors."""

import json
import select
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest
import requests

from dashboard.gateway.transport.client_connection import MAX_PIPELINED_REQUESTS
from dashboard.gateway.transport.web_connection import WRITE_BUFFER_BYTES
from dashboard.runtime.worker_pool import MAX_BODY_BYTES, WORKER_THREADS
from tests.gateway.conftest import MockUpstreamServer
from tests.gateway.raw_http import build_request_head, read_response
from tests.installation import PROJECT_ROOT, Installation
from tests.memory import limit_memory_growth
from tests.runtime.limited_process import CSV_CHUNK
from tests.waiting import wait_until

OPEN_FILE_LIMIT = 256
MAX_CONNECTIONS = 64
TIMEOUT_SECONDS = 20
CLIENT_TIMEOUTS = [f"client_{name}_seconds" for name in ("headers", "body", "write", "idle")]
ENDLESS_DOWNLOAD = build_request_head(f"GET /export.csv?{10**12}")

both_ports = pytest.mark.parametrize("name", ["web", "gateway"])


class ServerUnderTest:
    def __init__(self, process, port, echo_path, log):
        self.process, self.port, self.echo_path, self.log = process, port, echo_path, log
        self.url = f"http://127.0.0.1:{port}"
        self.sockets = ExitStack()

    def open_socket(self, text=""):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=TIMEOUT_SECONDS)
        self.sockets.enter_context(client).sendall(text.encode())
        return client

    def build_post(self, content_length, body=""):
        head = build_request_head(f"POST {self.echo_path}", f"Content-Length: {content_length}")
        return head + body

    def assert_available(self):
        response = requests.post(self.url + self.echo_path, "ping", timeout=TIMEOUT_SECONDS)
        assert (response.status_code, response.text) == (200, "ping")

    def count_connections(self):
        return sum(
            bool(connection.raddr) and connection.laddr.port == self.port
            for connection in self.process.net_connections()
        )


@contextmanager
def start_process(directory, migrated_install, name, timeout_seconds):
    with (
        Installation(directory) as install,
        MockUpstreamServer() as upstream,
        socket.create_server(("127.0.0.1", 0), backlog=1024) as listener,
        (directory / "server.log").open("w") as log,
    ):
        install.copy_from(migrated_install)
        upstream.socket.listen(1024)
        threading.Thread(target=upstream.serve_forever, args=(0.02,), daemon=True).start()
        options = {
            "name": name,
            "descriptor": listener.fileno(),
            "open_file_limit": OPEN_FILE_LIMIT,
            "timeouts": dict.fromkeys(CLIENT_TIMEOUTS, timeout_seconds),
            "upstream_url": upstream.url,
        }
        process = psutil.Popen(
            [sys.executable, "-m", "tests.runtime.limited_process", json.dumps(options)],
            env={**install.environment, "DJANGO_SETTINGS_MODULE": "dashboard.settings"},
            cwd=PROJECT_ROOT,
            pass_fds=[listener.fileno()],
            stderr=log,
        )
        echo_path = "/echo" if name == "web" else "/v1/echo"
        server = ServerUnderTest(
            process, listener.getsockname()[1], echo_path, directory / "server.log"
        )
        listener.close()
        try:
            requests.get(f"{server.url}/healthz", timeout=90).raise_for_status()
            yield server
        finally:
            process.kill()
            process.wait()
            upstream.shutdown()


@pytest.fixture(scope="module")
def get_shared_server(tmp_path_factory, _migrated_install):
    servers = {}
    with ExitStack() as processes:

        def get_shared_server(*key):
            if key not in servers:
                directory = tmp_path_factory.mktemp("limits")
                servers[key] = processes.enter_context(
                    start_process(directory, _migrated_install, *key)
                )
            return servers[key]

        yield get_shared_server


@pytest.fixture
def get_server(get_shared_server):
    """Return a server that must stay available, in flat memory. By default no timeout expires."""
    with ExitStack() as checks:

        def get_server(name, timeout_seconds=600):
            server = get_shared_server(name, timeout_seconds)
            checks.enter_context(limit_memory_growth(server.process.pid, max_mebibytes=40))
            checks.callback(assert_recovered, server)
            return server

        yield get_server


def assert_recovered(server):
    server.sockets.close()
    server.assert_available()
    wait_until(lambda: not server.count_connections())
    assert "Traceback" not in server.log.read_text()


def send_until_response(client, data, *, max_count, interval_seconds=0):
    """Send `data` up to `max_count` times, and return the response that interrupts it."""
    for _ in range(max_count):
        if select.select([client], [], [], interval_seconds)[0]:
            return read_response(client)
        client.sendall(data)
    pytest.fail(f"No response after {max_count} writes")


@both_ports
@pytest.mark.parametrize("data", [b"a" * 2**16, b"a: b\r\n" * 2**13], ids=["long", "many"])
def test_200_mb_of_headers_receive_431(get_server, name, data):
    client = get_server(name).open_socket("GET / HTTP/1.1\r\nHost: a\r\nCookie: ")
    assert send_until_response(client, data, max_count=4000).status == 431


@both_ports
@pytest.mark.parametrize(("header_count", "expected_status"), [(256, 200), (257, 431)])
def test_header_count_is_limited(get_server, name, header_count, expected_status):
    head = build_request_head("GET /healthz", *["a: b"] * (header_count - 1))
    assert read_response(get_server(name).open_socket(head)).status == expected_status


@both_ports
def test_pipelined_requests_are_limited(get_server, name):
    client = get_server(name).open_socket(build_request_head("GET /healthz") * 100)
    responses = client.makefile("rb").read()
    assert responses.count(b"HTTP/1.1 200") == MAX_PIPELINED_REQUESTS + 1
    assert responses.count(b"connection: close") == 1


@both_ports
def test_stalled_requests_receive_408_and_idle_connection_closes(get_server, name):
    server = get_server(name, timeout_seconds=1)
    stalled = [server.open_socket(text) for text in ("", "GET / HT", server.build_post(9, "half"))]
    idle = server.open_socket(server.build_post(4, "ping"))
    assert read_response(idle).read() == b"ping"
    assert [read_response(client).status for client in stalled] == [408] * 3
    assert idle.recv(1) == b""


@both_ports
@pytest.mark.parametrize("part", ["head", "body"])
def test_request_below_minimum_rate_receives_408(get_server, name, part):
    server = get_server(name, timeout_seconds=1)
    client = server.open_socket("GET /" if part == "head" else server.build_post(1000))
    assert send_until_response(client, b"a", max_count=200, interval_seconds=0.1).status == 408


@both_ports
def test_body_above_minimum_rate_outlasts_timeout(get_server, name):
    server = get_server(name, timeout_seconds=1)
    client = server.open_socket(server.build_post(25_000))
    for _ in range(25):
        assert not select.select([client], [], [], 0.1)[0]
        client.sendall(b"a" * 1000)
    assert read_response(client).read() == b"a" * 25_000


@both_ports
@pytest.mark.parametrize("state", ["silent", "head", "body", "idle"])
def test_more_clients_than_descriptors_evict_oldest(get_server, name, state):
    server = get_server(name)
    text = {
        "silent": "",
        "head": "GET / HT",
        "body": server.build_post(9, "half"),
        "idle": build_request_head("GET /healthz"),
    }[state]
    clients = []
    for _ in range(OPEN_FILE_LIMIT + 20):
        clients.append(server.open_socket(text))
        if state == "idle":
            assert read_response(clients[-1]).read()
    server.assert_available()
    assert server.count_connections() <= MAX_CONNECTIONS
    with suppress(ConnectionResetError):
        assert clients[0].recv(1) == b""


def test_half_sent_forms_take_no_worker(get_server):
    server = get_server("web")
    secret = "a" * 32
    head = build_request_head(
        "POST /welcome/",
        f"Cookie: tokendeck_csrf={secret}",
        "Content-Type: application/x-www-form-urlencoded",
        "Content-Length: 52",
    ).replace("Host: a", "Host: 127.0.0.1")
    clients = [server.open_socket(f"{head}csrfmiddlewaretoken=") for _ in range(2 * WORKER_THREADS)]
    server.assert_available()
    clients[0].sendall(secret.encode())
    assert read_response(clients[0]).status == 200


def test_body_at_size_limit_is_accepted(get_server):
    server, body = get_server("web"), "a" * MAX_BODY_BYTES
    response = read_response(server.open_socket(server.build_post(MAX_BODY_BYTES, body)))
    assert response.read().decode() == body


@pytest.mark.parametrize(
    "content_length", [MAX_BODY_BYTES + 1, f"{'0' * 5000}{10**12}"], ids=["next", "padded"]
)
def test_declared_oversized_body_receives_413_before_it_is_sent(get_server, content_length):
    server = get_server("web")
    response = read_response(server.open_socket(server.build_post(content_length)))
    assert (response.status, response.read()) == (413, b"The request body must fit in 256 KiB.\n")


def test_chunked_oversized_body_receives_413(get_server):
    head = build_request_head("POST /echo", "Transfer-Encoding: chunked")
    client, chunk = get_server("web").open_socket(head), b"10000\r\n%s\r\n" % bytes(2**16)
    assert send_until_response(client, chunk, max_count=4000).status == 413


def test_unread_downloads_leave_workers_available(get_server):
    server = get_server("web")
    responses = [
        read_response(server.open_socket(ENDLESS_DOWNLOAD)) for _ in range(WORKER_THREADS + 4)
    ]
    assert {response.status for response in responses} == {200}
    server.assert_available()
    wait_until(lambda: server.count_connections() == WORKER_THREADS // 2)
    for response in responses:
        response.close()


def test_unread_download_is_aborted_after_write_timeout(get_server):
    server = get_server("web", timeout_seconds=1)
    with read_response(server.open_socket(ENDLESS_DOWNLOAD)):
        wait_until(lambda: not server.count_connections())


def test_download_larger_than_buffers_is_complete(get_server):
    response = requests.get(f"{get_server('web').url}/export.csv?1000", timeout=TIMEOUT_SECONDS)
    assert response.content == CSV_CHUNK * 1000


def test_pipelined_downloads_are_complete(get_server):
    head = build_request_head("GET /export.csv?200")
    client = get_server("web").open_socket(head * 3 + "GET /healthz HTTP/1.0\r\n\r\n")
    assert client.makefile("rb").read().count(CSV_CHUNK) == 600


def test_static_files_fit_write_buffer():
    sizes = [path.stat().st_size for path in (PROJECT_ROOT / "static").rglob("*")]
    assert max(sizes) < WRITE_BUFFER_BYTES
