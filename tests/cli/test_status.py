import json

import pytest
from django.core.management import call_command

from dashboard.invites.jobs import sync_invites
from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.tuning.services import set_limit

pytestmark = pytest.mark.usefixtures("frozen_clock")


@pytest.fixture
def run_status(database, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def run_command(*arguments):
        call_command("status", *arguments)
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return run_command


def test_status_reports_not_connected(run_status):
    assert "not connected to Nodaro" in run_status()
    empty = {"connection": "none", "tokens": [], "refusals": [], "invites": []}
    assert run_status("--json").items() >= empty.items()


def test_status_json_uses_null_for_unobserved_values(token, run_status):
    [row] = run_status("--json")["tokens"]
    assert (row["used"], row["resets_in"], row["runs_past_minute"]) == (None, None, None)
    assert "not observed" in run_status()


def test_status_reports_budget_429s_and_invites(
    connected, token, traffic, frozen_clock, run_status
):
    acme = connected.add_organization("Acme")
    connected.add_invitations(acme, 150)
    sync_invites()
    traffic.send_requests(token, times=30)
    traffic.send_rate_limited(token, times=3)
    traffic.send_requests(token, status=401, cause=FailureCause.INVALID_TOKEN, counted=False)
    for trigger in ("a41f", "b52e"):
        traffic.send_requests(
            route="/v1/webhooks/:token", path=trigger, status=429, cause=FailureCause.WEBHOOK
        )
    frozen_clock.shift(19)
    traffic.flush_and_ingest()

    data = run_status("--json")
    expected = {"id": token.nodaro_id, "name": "checkout", "prefix": token.prefix}
    expected |= {"rate_limit": 30, "is_active": True, "used": 30, "resets_in": 41}
    assert data["connection"] == "ok"
    assert data["tokens"][0].items() >= expected.items()
    assert data["refusals"] == [
        {"cause": "token_budget", "token_id": token.nodaro_id, "count": 3},
        {"cause": "webhook", "token_id": None, "count": 2},
    ]
    expected = {"organization_id": acme.id, "name": "Acme", "remaining": 350}
    assert data["invites"][0].items() >= expected.items()

    text = run_status()
    for expected_text in (
        "checkout was rate limited 3 times",
        "30/30",
        "41 s",
        "Trigger #a41f",
        "350/500",
    ):
        assert expected_text in text


def test_status_reports_runs_without_window_from_run_history(connected, token, run_status):
    connected.add_run(token.remote)
    sync_runs()
    [row] = run_status("--json")["tokens"]
    assert (row["used"], row["resets_in"], row["runs_past_minute"]) == (None, None, 1)
    assert "1 run in the past minute" in run_status()


def test_status_usage_is_null_when_gateway_stops_reporting(
    token, traffic, frozen_clock, run_status
):
    traffic.send_requests(token, times=12)
    traffic.flush_and_ingest()
    frozen_clock.shift(20)
    assert run_status("--json")["tokens"][0]["used"] is None
    assert "The gateway is not reporting. It last reported 20 s ago." in run_status()


def test_status_reports_temporary_raise_expiry(token, actor, frozen_clock, run_status):
    set_limit(token=token, limit=120, minutes=60, actor=actor)
    assert run_status("--json")["tokens"][0]["temporary_raise"]["usual_limit"] == 30
    assert "Reverts to 30 at" in run_status()
    frozen_clock.shift(3601)
    assert "Revert to 30 overdue" in run_status()


def test_status_sanitizes_markup_and_control_characters(add_token, traffic, run_status):
    traffic.send_rate_limited(add_token("[bold]a[/x] :smile: \x1b[2J"))
    traffic.flush_and_ingest()
    text = run_status()
    assert text.count("[bold]a[/x] :smile:") == 3
    assert "\x1b" not in text


def test_status_json_lists_limiter_503_under_refusals(token, traffic, run_status):
    traffic.send_requests(token)  # Only an accepted request attributes the credential to the token.
    traffic.send_requests(
        token, times=2, status=503, cause=FailureCause.LIMITER_DOWN, counted=False
    )
    traffic.send_requests(token, status=502, cause=FailureCause.GATEWAY_FAILURE, counted=False)
    traffic.flush_and_ingest()
    assert run_status("--json")["refusals"] == [
        {"cause": "limiter_down", "token_id": token.nodaro_id, "count": 2}
    ]
