import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection as database_connection
from django.utils import timezone

from dashboard.account.client import get_connected_api
from dashboard.account.models import Connection
from dashboard.account.services import disconnect_account
from dashboard.nodaro.errors import LoginExpiredError, SignInUnavailableError
from tests.fixtures.account import connect_to_sandbox

pytestmark = pytest.mark.postgresql

GRANT_ROUTE = ("POST", "*/auth/v1/token")


def get_refresh_calls(sandbox):
    return [
        call
        for call in sandbox.find_calls(*GRANT_ROUTE)
        if call.query["grant_type"] == "refresh_token"
    ]


def advance_one_hour(time_machine):
    time_machine.move_to(timezone.now() + timedelta(hours=1))


def list_tokens_in_thread(barrier=None):
    try:
        if barrier:
            barrier.wait()
        return get_connected_api().list_tokens()
    finally:
        database_connection.close()


def test_valid_jwt_is_not_refreshed(connected):
    get_connected_api().list_tokens()
    assert get_refresh_calls(connected) == []


@pytest.mark.parametrize("cause", ["expired", "rejected"])
def test_concurrent_calls_refresh_jwt_once(connected, time_machine, cause):
    connected.faults.delay_request(*GRANT_ROUTE, 0.05)
    barrier = threading.Barrier(6)
    with ThreadPoolExecutor(barrier.parties) as executor:
        for round_number in (1, 2, 3):
            if cause == "expired":
                advance_one_hour(time_machine)
            else:
                connected.logins.expire_jwts()
            results = executor.map(list_tokens_in_thread, [barrier] * barrier.parties)
            assert list(results) == [[]] * barrier.parties
            assert len(get_refresh_calls(connected)) == round_number
    assert len(connected.logins.live) == 1


@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda faults: faults.lose_response(*GRANT_ROUTE, times=3),
        lambda faults: faults.return_error(*GRANT_ROUTE, 409, code="conflict", times=3),
        lambda faults: faults.return_error(
            *GRANT_ROUTE, 429, code="over_request_rate_limit", times=3
        ),
        lambda faults: faults.return_error(*GRANT_ROUTE, 503, times=3),
        lambda faults: faults.return_html(*GRANT_ROUTE, 400, times=3),
    ],
    ids=["lost response", "409", "429", "503", "a proxy's 400"],
)
def test_transient_refresh_failure_keeps_login(connected, time_machine, inject_fault):
    advance_one_hour(time_machine)
    inject_fault(connected.faults)
    for _ in range(3):
        with pytest.raises(SignInUnavailableError) as raised:
            get_connected_api().create_token(name="checkout", rate_limit=30, workflow_ids=[])
        assert not raised.value.may_have_acted
    assert Connection.get_current().state == "unreachable"

    assert get_connected_api().list_tokens() == []
    assert Connection.get_current().state == "ok"


def test_expired_login_is_erased_and_not_retried(connected):
    connected.logins.end_all()
    for _ in range(2):
        with pytest.raises(LoginExpiredError):
            get_connected_api().list_tokens()

    stored = Connection.objects.get()
    assert (stored.state, stored.access_token, stored.refresh_token) == ("needs_reconnect", "", "")
    assert stored.api_url == connected.url
    assert len(get_refresh_calls(connected)) == 1


def test_late_refresh_does_not_restore_erased_login(connected, actor):
    fault = connected.faults.hold_response(*GRANT_ROUTE, times=1)
    connected.faults.return_error("GET", "/v1/api-tokens", 401, times=1)
    with ThreadPoolExecutor() as executor:
        executor.submit(list_tokens_in_thread)
        assert fault.reached.wait(30)
        disconnect_account(actor=actor)
        fault.clear()

    stored = Connection.objects.get()
    assert (stored.state, stored.access_token, stored.refresh_token) == ("none", "", "")


def test_late_refresh_failure_does_not_erase_new_login(connected):
    connected.logins.end_all()
    fault = connected.faults.hold_response(*GRANT_ROUTE, times=1)
    with ThreadPoolExecutor() as executor:
        executor.submit(list_tokens_in_thread)
        assert fault.reached.wait(30)
        connect_to_sandbox(connected)
        fault.clear()

    assert Connection.get_current().state == "ok"
    assert get_connected_api().list_tokens() == []
