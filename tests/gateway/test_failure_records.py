"""The record of each failure class, and of requests whose duration is not latency."""

import http.client
import json
import socket
import struct
import threading
from operator import methodcaller

import pytest
import requests
from django.db.models import Sum

from dashboard.account.models import Connection
from dashboard.core.periods import MINUTE
from dashboard.nodaro.outcomes import classify_outcome
from dashboard.traffic.ingest.request_log import convert_to_record
from dashboard.traffic.models import RequestLog, StoredAttempt, UsageRollup
from tests.gateway.raw_http import (
    build_request_head,
    get_error_code,
    open_socket,
    send_raw_request,
)
from tests.waiting import wait_until

AUTHORIZATION = "Authorization: Bearer ndr_" + "5c61" * 16
LIST_REQUEST = build_request_head("GET /v1/api/workflows", AUTHORIZATION)
RUN_REQUEST = build_request_head("POST /v1/api/run", AUTHORIZATION, "Content-Length: 0")
SIZED_HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n"
CHUNKED_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM_HEAD = CHUNKED_HEAD.replace(b"OK", b"OK\r\nContent-Type: text/event-stream")


def list_records(gateway):
    gateway.flush_records()
    return [convert_to_record(row) for row in RequestLog.objects.order_by("sent_at")]


def wait_for_final_record(gateway):
    """Return the only record once it is closed, and check that the rollups count it once."""
    wait_until(lambda: any(not record.is_open for record in list_records(gateway)))
    [record] = list_records(gateway)
    totals = UsageRollup.objects.filter(step=MINUTE).aggregate(Sum("requests"), Sum("accepted"))
    assert totals == {"requests__sum": 1, "accepted__sum": record.spent_budget}
    return record


def summarize_record(record):
    outcome = classify_outcome(status=record.status, code=record.code, cause=record.cause)
    return record.status, record.code, record.cause, outcome


def encode_error(code, message=""):
    return json.dumps({"error": {"code": code, "message": message}}).encode()


@pytest.mark.parametrize(
    ("status", "body", "code", "cause"),
    [
        (402, encode_error("insufficient_credits"), "insufficient_credits", "out_of_credits"),
        (500, encode_error("internal_error"), "internal_error", "upstream_error"),
        (500, b'{"statusCode": 500, "error": "Internal Server Error"}', "", "upstream_error"),
        (500, b'{"error":{"code":7}}', "", "upstream_error"),
        (502, b"<html>Bad gateway</html>", "", "edge_error"),
        (503, b'{"message": "no healthy upstream"}', "", "edge_error"),
        (524, b"<html>" + bytes(300_000), "", "edge_error"),
        (600, b"", "", "upstream_error"),
        (999, b"denied", "", "upstream_error"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_error_response_is_relayed_and_recorded(nodaro, gateway, caplog, status, body, code, cause):
    nodaro.script = methodcaller("respond", status, body)
    response = send_raw_request(gateway, LIST_REQUEST)

    assert (response.status, response.read()) == (status, body)
    record = wait_for_final_record(gateway)
    assert (record.status, record.code, record.cause, caplog.text) == (status, code, cause, "")


@pytest.mark.parametrize("status", [b"000", b"099", b"101", b"1000"])
def test_status_without_final_response_returns_502(nodaro, gateway, status):
    nodaro.script = lambda call: call.wfile.write(b"HTTP/1.1 %s X\r\n\r\n" % status)

    assert get_error_code(send_raw_request(gateway, LIST_REQUEST)) == "gateway_no_answer"
    assert wait_for_final_record(gateway).cause == "gateway_failure"


@pytest.mark.parametrize("does_client_leave", [True, False])
def test_stalled_tls_handshake_is_gateway_failure_and_never_counted(
    start_gateway, does_client_leave
):
    gateway = start_gateway(upstream_connect_seconds=30 if does_client_leave else 0.5)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        Connection.objects.create(api_url=f"https://127.0.0.1:{listener.getsockname()[1]}")
        with open_socket(gateway, RUN_REQUEST) as client, listener.accept()[0] as upstream:
            upstream.settimeout(30)
            assert upstream.recv(1)  # The TLS ClientHello.
            assert not any(record.counted for record in list_records(gateway))
            if does_client_leave:
                client.close()
            record = wait_for_final_record(gateway)
            while upstream.recv(4096):  # The gateway closes the stalled connection.
                pass

    status = None if does_client_leave else 502
    expected = (status, "gateway_unreachable", "gateway_failure", "gateway_error")
    assert summarize_record(record) == expected
    assert (record.counted, StoredAttempt.objects.count()) == (False, 0)


def test_client_leaving_before_response_is_response_timeout(nodaro, gateway):
    nodaro.script = methodcaller("wait_for_disconnect")
    with open_socket(gateway, RUN_REQUEST):
        wait_until(lambda: nodaro.calls)

    record = wait_for_final_record(gateway)
    expected = (None, "gateway_client_left", "response_timeout", "upstream_error")
    assert (summarize_record(record), record.counted) == (expected, True)


def test_client_leaving_during_upload_is_client_error(nodaro, gateway):
    nodaro.script = methodcaller("wait_for_disconnect")
    with open_socket(gateway, build_request_head("POST /v1/upload", "Content-Length: 9") + "half"):
        wait_until(lambda: nodaro.calls)

    expected = (None, "gateway_client_left", "", "client_error")
    assert summarize_record(wait_for_final_record(gateway)) == expected


@pytest.mark.parametrize(("sent_bytes", "status"), [(b"", 504), (SIZED_HEAD + b"half", 200)])
def test_read_timeout_is_gateway_failure(nodaro, start_gateway, sent_bytes, status):
    nodaro.script = lambda call: (call.wfile.write(sent_bytes), call.wait_for_disconnect())
    gateway = start_gateway(upstream_read_seconds=0.5)
    with open_socket(gateway, LIST_REQUEST):
        record = wait_for_final_record(gateway)

    expected = (status, "gateway_timeout", "gateway_failure", "gateway_error")
    assert summarize_record(record) == expected


@pytest.mark.parametrize(
    ("first_part", "last_part"),
    [
        (SIZED_HEAD + b"half", b""),
        (CHUNKED_HEAD + b"4\r\nhalf\r\n", b""),
        (CHUNKED_HEAD + b"4\r\nhalf\r\n", b"invalid chunk size\r\n"),
        (STREAM_HEAD + b"4\r\nhalf\r\n", b"9\r\nda"),
        (b"HTTP/1.1 200 OK\r\n\r\nhalf", None),
    ],
    ids=["sized", "chunked", "invalid chunk", "stream", "reset without framing"],
)
def test_truncated_response_replaces_open_record(nodaro, gateway, first_part, last_part):
    may_truncate = threading.Event()

    def send_truncated_response(call):
        call.wfile.write(first_part)
        may_truncate.wait(30)
        call.close_connection = True
        if last_part is None:
            call.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            call.connection.close()
        else:
            call.wfile.write(last_part)

    nodaro.script = send_truncated_response
    response = send_raw_request(gateway, LIST_REQUEST)
    assert response.read(4) == b"half"
    assert [(record.status, record.is_open) for record in list_records(gateway)] == [(200, True)]
    may_truncate.set()
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        response.read()

    record = wait_for_final_record(gateway)
    assert summarize_record(record) == (200, "", "truncated_response", "upstream_error")
    assert (record.succeeded, record.counted) == (False, True)


@pytest.mark.parametrize(
    ("status", "is_counted"), [(b"202", True), (b"401", False), (b"429", False)]
)
def test_response_truncated_before_relay_returns_502(nodaro, gateway, status, is_counted):
    def send_truncated_response(call):
        call.wfile.write(SIZED_HEAD.replace(b"200", status) + b"half")
        call.close_connection = True

    nodaro.script = send_truncated_response
    assert send_raw_request(gateway, RUN_REQUEST).status == 502

    record = wait_for_final_record(gateway)
    expected = (502, "gateway_no_answer", "truncated_response", "upstream_error")
    assert (summarize_record(record), record.counted) == (expected, is_counted)


@pytest.mark.parametrize(
    ("does_client_leave", "code"), [(True, "gateway_client_left"), (False, "")]
)
def test_stream_is_logged_at_start_and_once(nodaro, gateway, does_client_leave, code):
    may_finish = threading.Event()

    def stream_events(call):
        call.wfile.write(STREAM_HEAD)
        may_finish.wait(30)
        call.write_chunk(b"")

    nodaro.script = stream_events
    with send_raw_request(gateway, build_request_head("GET /v1/events", AUTHORIZATION)) as response:
        [record] = list_records(gateway)
        assert (record.status, record.is_open, record.long_running) == (200, True, True)
        if not does_client_leave:
            may_finish.set()
            response.read()

    assert summarize_record(wait_for_final_record(gateway)) == (200, code, "", "success")
    may_finish.set()


def test_only_waiting_runs_and_uploads_are_long_running(nodaro, gateway):
    url = f"{gateway.url}/v1"
    requests.post(f"{url}/api/run?timeout=5&wait=true", json={})
    requests.post(f"{url}/upload", files={"file": b"image"})
    requests.post(f"{url}/upload", data=iter([b"image"]))
    requests.put(f"{url}/upload-proxy/abc", data=bytes(2**20 + 1))
    requests.post(f"{url}/api/run?wait=false&await=true", json={})
    requests.post(f"{url}/generate-image", json={})
    requests.get(f"{url}/me")

    assert [record.long_running for record in list_records(gateway)] == [True] * 4 + [False] * 3


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/%6dcp?session=1"])
def test_mcp_request_returns_404_with_explanation(nodaro, gateway, path):
    response = send_raw_request(gateway, build_request_head(f"POST {path}"))

    assert (response.status, nodaro.calls) == (404, [])
    assert b"MCP, at /mcp on its own host, does not pass through" in response.read()
    assert requests.get(f"{gateway.url}/v1/mcp").ok
