from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.account.client import get_connected_api, nodaro_job
from dashboard.account.models import Connection
from dashboard.account.services import disconnect_account
from dashboard.nodaro import transport
from dashboard.nodaro.errors import NodaroError, NodaroHttpError, NotConnectedError

LIST_TOKENS_ROUTE = ("GET", "/v1/api-tokens")


@pytest.fixture
def clock(time_machine):
    time_machine.move_to(timezone.now(), tick=False)
    return time_machine


class Poller:
    def __init__(self):
        self.attempt_times = []
        self.job = nodaro_job(self.poll)

    def poll(self, api):
        self.attempt_times.append(timezone.now())
        api.list_tokens()


def test_missing_connection_skips_job_and_raises_for_direct_call(database):
    poller = Poller()
    poller.job()
    assert poller.attempt_times == []
    with pytest.raises(NotConnectedError):
        get_connected_api()


@pytest.mark.parametrize(
    ("start_outage", "reason"),
    [
        (lambda nodaro: nodaro.stop(), "unreachable"),
        (lambda nodaro: nodaro.faults.hold_response(*LIST_TOKENS_ROUTE), "no_answer"),
        (lambda nodaro: nodaro.faults.return_html(*LIST_TOKENS_ROUTE), "not_nodaro"),
        (lambda nodaro: nodaro.faults.return_html(*LIST_TOKENS_ROUTE, 502), "not_nodaro"),
        (lambda nodaro: nodaro.faults.return_error(*LIST_TOKENS_ROUTE, 500), "internal_error"),
        (lambda nodaro: nodaro.faults.return_error(*LIST_TOKENS_ROUTE, 401), "sign_in_unavailable"),
        (
            lambda nodaro: nodaro.faults.return_error(
                *LIST_TOKENS_ROUTE, 403, code="access_blocked"
            ),
            "access_blocked",
        ),
    ],
    ids=["down", "slow", "html", "proxy", "failing", "auth down", "blocked"],
)
def test_outage_records_reason_backs_off_and_recovers(
    connected, clock, monkeypatch, start_outage, reason
):
    poller, last_success = Poller(), Connection.get_current().last_success_at
    start_outage(connected)
    with monkeypatch.context() as patch:
        if reason == "no_answer":
            patch.setattr(transport, "READ_TIMEOUT_SECONDS", 0.05)
        poller.job()
        poller.job()

    during = Connection.get_current()
    assert len(poller.attempt_times) == 1
    assert (during.state, during.last_success_at) == ("unreachable", last_success)
    assert during.last_error.reason == reason

    connected.faults.clear()
    connected.stop()
    connected.start()
    clock.shift(5)
    poller.job()

    after = Connection.get_current()
    assert (after.state, after.last_error, after.last_success_at) == ("ok", None, timezone.now())


def test_backoff_doubles_to_one_minute_regardless_of_job_count(connected, clock):
    poller, start = Poller(), timezone.now()
    connected.stop()
    for _ in range(45):
        poller.job()
        poller.job()
        clock.shift(5)
    assert [(at - start).seconds for at in poller.attempt_times] == [0, 5, 10, 20, 40, 80, 140, 200]


def test_direct_call_bypasses_and_clears_backoff(connected, clock):
    connected.faults.return_html(*LIST_TOKENS_ROUTE, times=1)
    Poller().job()
    assert Connection.get_current().is_backing_off

    assert get_connected_api().list_tokens() == []
    assert not Connection.get_current().is_backing_off


def test_client_error_is_not_an_outage(connected):
    with pytest.raises(NodaroHttpError):
        get_connected_api().update_token(connected.add_token("checkout").id, rate_limit=500)
    assert Connection.get_current().state == "ok"


def test_run_history_call_does_not_affect_connection_state(connected, clock):
    last_success = Connection.get_current().last_success_at
    clock.shift(timedelta(minutes=1))
    connected.faults.return_html("GET", "*/rest/v1/*", 502, times=1)
    with pytest.raises(NodaroError):
        get_connected_api().select_own_rows(
            "workflow_executions", list[dict], query={"select": "id"}
        )
    get_connected_api().select_own_rows("workflow_executions", list[dict], query={"select": "id"})
    after = Connection.get_current()
    assert (after.state, after.last_success_at) == ("ok", last_success)


def test_existing_api_client_fails_after_disconnect(connected, actor):
    api = get_connected_api()
    disconnect_account(actor=actor)
    with pytest.raises(NotConnectedError):
        api.list_tokens()
    assert Connection.get_current().state == "none"
