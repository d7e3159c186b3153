"""The size, time and page limits on responses from Nodaro and Supabase."""

import gzip
import json
import subprocess
import sys
import threading
import time
from compression import zstd

import brotli
import pytest

from dashboard.account.errors import NODARO_ERROR_MESSAGES
from dashboard.nodaro import pagination, transport
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import (
    PaginationLimitError,
    ResponseTooLargeError,
    ResponseTooSlowError,
)
from dashboard.nodaro.instance import NodaroInstance
from tests.gateway.conftest import MockUpstreamServer
from tests.installation import PROJECT_ROOT

MEBIBYTE = bytes(2**20)
CAPPED_CLIENT = """
import resource, sys
from dashboard.nodaro import errors, transport

resource.setrlimit(resource.RLIMIT_DATA, (100 * 2**20,) * 2)
for url in sys.argv[1:]:
    try:
        transport.send_http_request("GET", url)
    except errors.NodaroError as error:
        print(error.code)
"""


@pytest.fixture
def upstream():
    with MockUpstreamServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_oversized_responses_fail_in_100_mb_process(upstream):
    compressor = brotli.Compressor(quality=2)
    compressed_bodies = {
        "gzip": gzip.compress(MEBIBYTE) * 700,
        "zstd": zstd.compress(MEBIBYTE) * 700,
        "br": b"".join(compressor.process(MEBIBYTE) for _ in range(150)) + compressor.finish(),
    }

    def send_oversized_response(call):
        kind = call.path[1:]
        if kind in compressed_bodies:
            call.respond(200, compressed_bodies[kind], [("Content-Encoding", kind)])
            return
        call.start_response(int(kind), [("Location", "/200"), ("Content-Length", 700 * 2**20)])
        for _ in range(700):
            call.wfile.write(MEBIBYTE)

    upstream.script = send_oversized_response
    urls = [f"{upstream.url}/{kind}" for kind in (200, 302, 500, *compressed_bodies)]
    result = subprocess.run(
        [sys.executable, "-c", CAPPED_CLIENT, *urls],
        cwd=PROJECT_ROOT,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.stdout.split() == ["response_too_large"] * len(urls), result.stderr


def test_response_at_size_limit_is_returned(upstream):
    body = bytes(transport.MAX_RESPONSE_BYTES)
    upstream.script = lambda call: call.respond(200, body)
    assert transport.send_http_request("GET", upstream.url).content == body


@pytest.mark.parametrize(
    ("prefix", "repeated_data"),
    [
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", b"a"),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n", b"a"),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", b"a"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", b"a: b\r\n"),
    ],
    ids=["header", "interim", "body", "undeclared_length", "trailers"],
)
def test_slow_response_fails_at_total_timeout(upstream, monkeypatch, prefix, repeated_data):
    def send_slowly(call):
        call.wfile.write(prefix)
        while True:
            call.wfile.write(repeated_data)
            time.sleep(0.05)

    upstream.script = send_slowly
    monkeypatch.setattr(transport, "TOTAL_TIMEOUT_SECONDS", 0.3)
    started_at = time.monotonic()
    with pytest.raises(ResponseTooSlowError) as raised:
        transport.send_http_request("POST", upstream.url)
    assert time.monotonic() - started_at < 4
    assert raised.value.may_have_acted


@pytest.mark.parametrize(
    ("cursor_length", "timeout_seconds", "expected_page_count"),
    [(1, 120, 200), (1, 0, 1), (50_000, 120, 168)],
    ids=["count", "time", "size"],
)
def test_endless_invitation_list_fails(
    upstream, monkeypatch, cursor_length, timeout_seconds, expected_page_count
):
    def send_page(call):
        cursor = str(len(upstream.calls)).rjust(cursor_length, "0")
        call.respond(200, json.dumps({"data": [], "nextCursor": cursor}).encode())

    upstream.script = send_page
    monkeypatch.setattr(pagination, "PAGINATION_TIMEOUT_SECONDS", timeout_seconds)
    api = NodaroApi(NodaroInstance(*[upstream.url] * 3, ""), "id", lambda rejected=None: "jwt")
    with pytest.raises(PaginationLimitError):
        api.list_invitations("organization", "open")
    assert len(upstream.calls) == expected_page_count


def test_limit_errors_have_messages():
    errors = (ResponseTooLargeError, ResponseTooSlowError, PaginationLimitError)
    assert {error.code for error in errors} <= NODARO_ERROR_MESSAGES.keys()
