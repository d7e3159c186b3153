import gzip
import json
import logging
import secrets
import zlib
from ipaddress import ip_network
from operator import methodcaller

import brotli
import pytest
import requests
from django.core import serializers
from hypothesis import given
from hypothesis import strategies as st

from dashboard.gateway.stages.authenticate import MAX_CLIENT_NAME_LENGTH, sanitize_client_name
from dashboard.traffic.models import RequestLog
from tests.gateway.raw_http import build_request_head, send_raw_request, start_run
from tests.waiting import wait_until

SECRET = f"ndr_{secrets.token_hex(32)}"
HEADERS = {"Authorization": f"Bearer {SECRET}"}


def list_logged_requests(gateway, *fields):
    gateway.flush_records()
    return list(RequestLog.objects.order_by("sent_at").values_list(*fields))


def test_run_is_logged_with_token_caller_and_execution_id(connected, token, gateway):
    response = requests.post(
        f"{gateway.url}/v1/api/run",
        json={"workflowId": connected.workflows[0].id},
        headers={**token.remote.headers, "X-Nodaro-Client": "sdk/1.17.0"},
    )
    fields = ("token", "method", "route", "status", "counted", "address", "client", "execution_id")
    execution_id = response.json()["executionId"]
    assert list_logged_requests(gateway, *fields) == [
        (token.pk, "POST", "/v1/api/run", 202, True, "127.0.0.1", "sdk/1.17.0", execution_id)
    ]


def test_response_is_logged_with_cause_and_counted_flag(connected, add_token, gateway):
    headers = add_token("checkout", rate_limit=1).remote.headers
    requests.post(f"{gateway.url}/v1/api/run", json={}, headers=headers)
    for request_headers in (headers, headers, HEADERS, {}):
        requests.get(f"{gateway.url}/v1/api/workflows", headers=request_headers)
    connected.stop()
    requests.get(f"{gateway.url}/v1/api/workflows", headers=headers)
    assert list_logged_requests(gateway, "status", "code", "cause", "counted", "limit") == [
        (400, "validation_error", None, False, None),
        (200, "", None, True, None),
        (429, "rate_limited", "token_budget", True, 1),
        (401, "unauthorized", "dead_token", False, None),
        (401, "unauthorized", None, False, None),
        (502, "gateway_unreachable", "gateway_failure", False, None),
    ]


def test_only_personal_token_is_counted(nodaro, gateway):
    for credential in (SECRET, "ndr_app_123"):
        headers = {"Authorization": f"Bearer {credential}"}
        requests.get(f"{gateway.url}/v1/api/workflows", headers=headers)
    assert list_logged_requests(gateway, "counted") == [(True,), (False,)]


def test_public_route_does_not_attribute_unverified_credential(token, gateway):
    same_prefix_secret = token.remote.secret[:8].ljust(68, "0")
    assert requests.get(
        f"{gateway.url}/v1/version", headers={"Authorization": f"Bearer {same_prefix_secret}"}
    ).ok
    assert list_logged_requests(gateway, "token") == [(None,)]


def test_duplicate_authorization_logs_first_credential(nodaro, gateway):
    duplicate_headers = [f"Authorization: Bearer {SECRET}", "Authorization: Bearer other"]
    send_raw_request(gateway, build_request_head("GET /v1/me", *duplicate_headers)).read()
    assert list_logged_requests(gateway, "prefix") == [(SECRET[:8],)]


def test_in_flight_run_is_logged_before_response(connected, token, gateway):
    connected.run_seconds = 100
    with start_run(gateway, connected, token.remote, "?wait=true"):
        wait_until(lambda: connected.runs)
        assert list_logged_requests(gateway, "status", "counted", "code") == [(None, True, "")]
    expected = [(None, True, "gateway_client_left")]
    wait_until(lambda: list_logged_requests(gateway, "status", "counted", "code") == expected)


def test_webhook_paths_are_distinguished_by_fingerprint(connected, gateway):
    first, second = connected.add_webhook(), connected.add_webhook()
    for webhook in (first, first, second):
        requests.post(gateway.url + webhook.path, json={})
    [first_row, repeated_row, second_row] = list_logged_requests(gateway, "route", "path")
    assert first_row == repeated_row != second_row
    assert first_row[0] == second_row[0] == "/v1/webhooks/:token"


def test_organization_id_is_logged_only_after_upstream_accepts_it(connected, token, gateway):
    organization = connected.add_organization("Acme")
    connected.add_invitations(organization, 500)
    for segment in (organization.id, "nonexistent"):
        url = f"{gateway.url}/v1/orgs/{segment}/invitations"
        requests.post(url, json={"emails": ["a@example.com"]}, headers=token.remote.headers)
    assert list_logged_requests(gateway, "cause", "organization_id") == [
        ("invite_cap", organization.id),
        (None, ""),
    ]


def test_compressed_response_is_inspected_and_relayed_unchanged(nodaro, gateway):
    error = b'{"error": {"code": "not_found"}}'
    bodies = [
        ("gzip", gzip.compress(error)),
        ("deflate", zlib.compress(error)),
        ("br", brotli.compress(error)),
        ("zstd", bytes.fromhex("28b52ffd2020010100") + error),  # One frame, of one raw block.
        ("gzip", b"damaged"),
    ]
    for encoding, body in bodies:
        headers = [("Content-Encoding", encoding)]
        nodaro.script = methodcaller("respond", 404, body, headers)
        assert send_raw_request(gateway, build_request_head("GET /v1/me")).read() == body
    assert list_logged_requests(gateway, "code") == [("not_found",)] * 4 + [("",)]


def test_decompression_is_limited_to_body_prefix(nodaro, gateway):
    body = gzip.compress(b" " * 2**20 + b'{"error": {"code": "not_found"}}')
    nodaro.script = lambda call: call.respond(404, body, [("Content-Encoding", "gzip")])
    assert send_raw_request(gateway, build_request_head("GET /v1/me")).read() == body
    assert list_logged_requests(gateway, "code") == [("",)]


def test_rate_limit_headers_are_logged(nodaro, gateway):
    body = b'{"error": {"code": "rate_limit_exceeded"}}'
    limit_headers = [
        ("X-RateLimit-Limit", 5),
        ("X-RateLimit-Remaining", 0),
        ("X-RateLimit-Reset", 41),
    ]
    headers = [("Retry-After", 41), *limit_headers]
    nodaro.script = lambda call: call.respond(429, body, headers)
    requests.get(f"{gateway.url}/v1/me")
    fields = ("cause", "header_limit", "header_remaining", "header_reset", "retry_after")
    assert list_logged_requests(gateway, *fields) == [("route_limit", 5, 0, 41, 41)]


def test_malformed_error_body_is_relayed_and_logged(nodaro, gateway):
    bodies = [b"<html>", b'{"error": "Bad"}', b'{"error": {"code": "\xff"}}', b"[" * 1_000_000]
    for body in bodies:
        nodaro.script = methodcaller("respond", 429, body, [("Retry-After", "9" * 30)])
        assert requests.get(f"{gateway.url}/v1/me").content == body
    expected = [("unknown", None)] * len(bodies)
    assert list_logged_requests(gateway, "cause", "retry_after") == expected


@pytest.mark.parametrize(
    ("trusted_proxies", "expected_address"),
    [([], "127.0.0.1"), ([ip_network("127.0.0.1")], "198.51.100.7")],
)
def test_forwarded_for_requires_trusted_proxy(
    nodaro, gateway, settings, trusted_proxies, expected_address
):
    settings.TRUSTED_PROXIES = trusted_proxies
    forwarded_headers = ["X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 198.51.100.7"]
    send_raw_request(gateway, build_request_head("GET /v1/me", *forwarded_headers)).read()
    assert list_logged_requests(gateway, "address") == [(expected_address,)]


def test_secrets_are_absent_from_records_and_logs(nodaro, start_gateway, settings, caplog):
    caplog.set_level(logging.DEBUG, "uvicorn")
    gateway = start_gateway(upstream_read_seconds=0.5)
    canary = secrets.token_hex(16)
    echo_body = json.dumps({"error": {"code": SECRET, "message": canary}, "executionId": canary})
    scripts = [
        *(
            lambda call, status=status: call.respond(status, echo_body.encode())
            for status in (200, 401, 429)
        ),
        lambda call: call.wfile.write(f"{canary}\r\n\r\n".encode()),
    ]
    paths = ["api/run", f"webhooks/{canary}", f"orgs/{canary}/invitations", f"{SECRET}/{canary}"]
    headers = {**HEADERS, "User-Agent": f"app {SECRET} key={canary}", "X-Key": canary}

    def send_request(path):
        url = f"{gateway.url}/v1/{path}?key={canary}"
        return requests.post(url, headers=headers, data=canary).status_code

    for script in scripts:
        nodaro.script = lambda call, script=script: (list(call.iter_body_chunks()), script(call))
        for path in paths:
            send_request(path)
    nodaro.script = lambda call: call.wait_for_disconnect()
    assert send_request(paths[-1]) == 504
    assert send_raw_request(gateway, f"GET /v1/{canary} nonsense\r\n\r\n").status == 400

    wait_until(lambda: len(list_logged_requests(gateway, "pk")) == 17)
    stored_data = [serializers.serialize("json", RequestLog.objects.all()).encode()]
    stored_data += [file.read_bytes() for file in settings.DATA_DIR.glob("*.sqlite3*")]
    for secret in (SECRET[8:24], canary[:16]):
        assert not any(secret.encode() in data for data in [*stored_data, caplog.text.encode()])


def test_short_credential_is_masked_in_client_name(nodaro, gateway):
    headers = {"Authorization": "Bearer open-sesame", "User-Agent": "app open-sesame"}
    requests.get(f"{gateway.url}/v1/me", headers=headers)
    assert list_logged_requests(gateway, "client") == [("app …",)]


@given(st.binary(max_size=80), st.binary(min_size=16, max_size=32), st.binary(max_size=80))
def test_sanitize_client_name_returns_short_printable_text_without_keys(before, key, after):
    name = sanitize_client_name(before + key.hex().encode() + after)
    assert len(name) <= MAX_CLIENT_NAME_LENGTH
    assert name.isprintable()
    assert key.hex() not in name


@pytest.mark.parametrize(
    "name", ["sdk/1.17.0", "python-requests/2.32.3", "Go-http-client/1.1", "결제"]
)
def test_sanitize_client_name_preserves_ordinary_name(name):
    assert sanitize_client_name(name.encode()) == name


def test_request_before_connect_is_logged_as_not_counted(gateway):
    requests.post(f"{gateway.url}/v1/api/run", json={}, headers=HEADERS)

    assert list_logged_requests(gateway, "status", "code", "counted") == [
        (503, "gateway_not_connected", False)
    ]


@pytest.mark.parametrize("path", ["/admin", "/v1/../admin"])
def test_request_with_invalid_path_is_not_logged(nodaro, gateway, path):
    assert send_raw_request(gateway, build_request_head(f"GET {path}")).status in (400, 404)

    assert list_logged_requests(gateway, "status") == []
