import hashlib
import queue

import psutil
import pytest
import requests

from tests.gateway.raw_http import build_request_head, open_socket, read_response, send_raw_request

MEGABYTE = 2**20


def test_truncated_upload_is_not_forwarded_as_complete(nodaro, gateway):
    received = queue.Queue()

    def read_upload(call):
        received.put(call.rfile.read(9))
        received.put(call.rfile.read())

    nodaro.script = read_upload
    head = build_request_head("POST /v1/upload", "Transfer-Encoding: chunked")
    with open_socket(gateway, head + "4\r\nhalf\r\n"):
        assert received.get(timeout=30) == b"4\r\nhalf\r\n"
    assert received.get(timeout=30) == b""


class StreamingUpload:
    """A 200 MB streamed body that samples the process's RSS at each chunk."""

    def __init__(self, *, has_length):
        self.len = 200 * MEGABYTE if has_length else None
        self.hash = hashlib.sha1()
        self.rss_samples = []

    def __iter__(self):
        for index in range(200):
            self.hash.update(chunk := bytes([index]) * MEGABYTE)
            self.rss_samples.append(psutil.Process().memory_info().rss)
            yield chunk


@pytest.mark.parametrize("has_length", [True, False])
def test_large_upload_streams_with_constant_memory(nodaro, gateway, has_length):
    def respond_with_hash(call):
        received = hashlib.sha1()
        for chunk in call.iter_body_chunks():
            received.update(chunk)
        call.respond(200, received.digest())

    nodaro.script = respond_with_hash
    upload = StreamingUpload(has_length=has_length)
    response = requests.post(f"{gateway.url}/v1/upload", data=upload)
    assert response.content == upload.hash.digest()
    assert ("Content-Length" in nodaro.calls[0][2]) is has_length
    assert max(upload.rss_samples) - upload.rss_samples[0] < 30 * MEGABYTE


def test_early_response_is_relayed_during_upload(nodaro, gateway):
    nodaro.script = lambda call: (call.respond(401), call.wait_for_disconnect())
    response = send_raw_request(
        gateway, build_request_head("POST /v1/upload", "Content-Length: 9") + "half"
    )
    assert response.status == 401
    assert nodaro.client_disconnected.wait(30)


def test_chunked_body_is_forwarded_without_trailers(nodaro, gateway):
    head = build_request_head("POST /v1/upload", "Transfer-Encoding: chunked")
    response = send_raw_request(gateway, head + "2\r\nab\r\n1\r\nc\r\n0\r\nX-Late: 1\r\n\r\n")
    assert response.read() == b"abc"
    assert "X-Late" not in nodaro.calls[0][2]


def test_expect_header_receives_100_continue(nodaro, gateway):
    head = build_request_head("POST /v1/upload", "Expect: 100-continue", "Content-Length: 2")
    with open_socket(gateway, head) as client:
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"ok")
        assert read_response(client).read() == b"ok"


def test_client_connection_is_reusable_after_early_response(nodaro, gateway):
    nodaro.script = lambda call: call.respond(413 if call.command == "POST" else 200)
    head = build_request_head("POST /v1/upload", f"Content-Length: {MEGABYTE}")
    with open_socket(gateway, head + "a") as client:
        assert read_response(client).status == 413
        client.sendall(b"a" * (MEGABYTE - 1) + build_request_head("GET /v1/me").encode())
        assert read_response(client).status == 200
