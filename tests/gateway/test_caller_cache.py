"""A caller's secret is cached for its connection, and no longer."""

import gc
import secrets

import pytest

from dashboard.traffic.models import RequestLog
from tests.gateway.raw_http import build_request_head, open_socket, read_response
from tests.waiting import wait_until


def is_secret_referenced(random_bytes):
    """Return whether any object, including uncollected garbage, holds `random_bytes` as hex."""
    objects = gc.get_objects()
    text, encoded = random_bytes.hex(), random_bytes.hex().encode()
    while objects:
        objects = [item for item in gc.get_referents(*objects) if not gc.is_tracked(item)]
        for item in objects:
            if (type(item) is str and text in item) or (type(item) is bytes and encoded in item):
                return True
    return False


@pytest.fixture
def disabled_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("has_response", [True, False])
def test_secret_is_released_when_connection_closes(
    nodaro, gateway, disabled_collector, has_response
):
    def discard_secret(call):
        del call.headers["Authorization"]
        call.respond(200) if has_response else call.wait_for_disconnect()

    nodaro.script = discard_secret
    random_bytes = secrets.token_bytes(32)
    with open_socket(
        gateway,
        build_request_head(
            "GET /v1/api/workflows", f"Authorization: Bearer ndr_{random_bytes.hex()}"
        ),
    ) as client:
        wait_until(lambda: nodaro.calls)
        if has_response:
            read_response(client).read()
        assert is_secret_referenced(random_bytes)

    wait_until(lambda: not is_secret_referenced(random_bytes))


def test_requests_on_one_connection_keep_their_own_credentials(nodaro, gateway):
    prefixes = ["ndr_aaaa", "ndr_aaaa", "ndr_bbbb"]
    with open_socket(gateway, "") as client:
        for prefix in prefixes:
            authorization = f"Authorization: Bearer {prefix.ljust(68, '0')}"
            client.sendall(build_request_head("GET /v1/me", authorization).encode())
            read_response(client).read()
    gateway.flush_records()

    assert list(RequestLog.objects.order_by("sent_at").values_list("prefix", flat=True)) == prefixes
