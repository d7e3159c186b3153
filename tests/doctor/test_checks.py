import json
import time
from email.utils import formatdate

import pytest
import requests
from django.utils import timezone, translation
from hypothesis import given
from hypothesis import strategies as st

from dashboard.account.models import Connection
from dashboard.account.services import disconnect_account
from dashboard.doctor import runner
from dashboard.doctor.formatting import MESSAGES, format_report, serialize_report
from dashboard.doctor.network_checks import classify_clock_skew
from dashboard.doctor.results import CheckName, ResultCode
from dashboard.doctor.runner import run_checks
from dashboard.traffic.models import CauseRollup, RequestLog
from tests.fixtures.network import PRIVATE_HOST, PROXY_PASSWORD, find_free_port

ACCOUNT_CHECK_NAMES = ["tokens", "run_history", "invitations", "credits"]


def get_outcomes(report=None):
    results = (report or run_checks()).results
    return {name: (result.status, result.code) for name, result in results.items()}


def get_serialized_check(name):
    return next(row for row in serialize_report(run_checks())["checks"] if row["name"] == name)


@pytest.fixture
def populated(connected):
    connected.add_run(connected.add_token("planted-token-name"))
    connected.add_invitations(connected.add_organization("Planted Organization"), 2)
    connected.credit_balance = 987_654
    return connected


@pytest.fixture
def configured_gateway(populated, gateway, settings):
    settings.GATEWAY_URL = gateway.url
    return gateway


@pytest.mark.postgresql
def test_run_checks_healthy_install_passes_with_get_requests_only(populated, configured_gateway):
    populated.calls.clear()
    connection = Connection.objects.values().get()

    report = run_checks()

    assert {name: status for name, (status, _) in get_outcomes(report).items()} == dict.fromkeys(
        CheckName, "passed"
    )
    assert {call.method for call in populated.calls} == {"GET"}
    assert [populated.get_used_count(token) for token in populated.tokens.values()] == [0]
    assert Connection.objects.values().get() == connection


def test_run_checks_never_connected_passes_nothing(database):
    expected = dict.fromkeys(CheckName, ("skipped", "not_connected"))
    assert get_outcomes() == expected | {"sign_in": ("failed", "not_connected")}


def test_run_checks_disconnected_still_checks_clock_and_gateway(configured_gateway, actor):
    disconnect_account(actor=actor)

    assert get_outcomes() == dict.fromkeys(ACCOUNT_CHECK_NAMES, ("skipped", "not_connected")) | {
        "sign_in": ("failed", "not_connected"),
        "clock_skew": ("passed", "clock_synchronized"),
        "gateway": ("passed", "gateway_forwarding"),
    }


@pytest.mark.postgresql
def test_run_checks_expired_jwt_refreshes_login_once(populated):
    Connection.objects.update(expires_at=timezone.now())
    populated.calls.clear()

    assert not run_checks().has_failures
    [call] = [call for call in populated.calls if call.method != "GET"]
    assert call.query["grant_type"] == "refresh_token"


def test_run_checks_revoked_login_skips_dependent_checks(populated):
    Connection.objects.update(expires_at=timezone.now(), refresh_token="revoked")

    outcomes = get_outcomes()

    assert outcomes["sign_in"] == ("failed", "login_expired")
    assert {outcomes[name] for name in ACCOUNT_CHECK_NAMES} == {("skipped", "login_required")}


@pytest.mark.parametrize(
    ("path", "status", "name", "expected"),
    [
        ("*/auth/v1/settings", 401, "sign_in", ("failed", "sign_in_changed")),
        ("*/auth/v1/settings", 503, "sign_in", ("failed", "sign_in_service_unreachable")),
        ("/v1/api-tokens", 500, "tokens", ("failed", "call_failed")),
        ("*/workflow_executions", 500, "run_history", ("failed", "call_failed")),
        ("*/invitations", 500, "invitations", ("failed", "call_failed")),
        ("*/invitations", 403, "invitations", ("warning", "invitations_denied")),
        ("/v1/credits/balance", 500, "credits", ("failed", "call_failed")),
    ],
)
def test_run_checks_one_fault_affects_one_result(populated, path, status, name, expected):
    healthy = get_outcomes()
    populated.faults.return_error("GET", path, status)

    assert get_outcomes() == healthy | {name: expected}
    assert get_serialized_check(name)["fix"]
    assert Connection.get_current().state == "ok"


@pytest.mark.parametrize(
    ("attribute", "value", "name", "expected"),
    [
        ("history", "forbidden", "run_history", ("failed", "history_denied")),
        ("history", "missing", "run_history", ("failed", "history_denied")),
        ("history", "empty", "run_history", ("failed", "history_hidden")),
        ("edition", "business", "credits", ("skipped", "credits_unsupported")),
        ("edition", "business", "invitations", ("skipped", "organizations_unsupported")),
        ("edition", "community", "tokens", ("failed", "call_failed")),
        ("credit_balance", 0, "credits", ("warning", "credits_exhausted")),
        ("organizations", {}, "invitations", ("skipped", "no_organizations")),
        (
            "organizations_unavailable",
            True,
            "invitations",
            ("skipped", "organizations_unavailable"),
        ),
    ],
)
def test_run_checks_server_state_sets_result(populated, attribute, value, name, expected):
    setattr(populated, attribute, value)
    assert get_outcomes()[name] == expected


def test_run_history_without_runs_or_disabled_is_skipped(connected, settings):
    assert get_outcomes()["run_history"] == ("skipped", "history_empty")
    settings.RUN_HISTORY = False
    assert get_outcomes()["run_history"] == ("skipped", "history_disabled")


def test_run_checks_stalled_call_times_out_alone(populated):
    populated.faults.hold_response("GET", "/v1/api-tokens")
    started_at = time.monotonic()

    outcomes = get_outcomes(run_checks(timeout_seconds=3))

    assert time.monotonic() - started_at < 8
    assert outcomes["tokens"] == ("failed", "timed_out")
    assert outcomes["credits"] == ("passed", "credits_readable")


def test_run_checks_unexpected_exception_omits_its_message(populated, monkeypatch, caplog):
    monkeypatch.setitem(runner.ACCOUNT_CHECKS, CheckName.TOKENS, lambda api: int(populated.email))

    report = run_checks()

    assert report.results["tokens"].params == {"exception": "ValueError"}
    assert report.results["credits"].status == "passed"
    assert populated.email not in format_report(report) + caplog.text


@pytest.mark.parametrize(
    ("offset", "expected"),
    [
        (-3600, ("failed", "clock_ahead")),
        (3600, ("failed", "clock_behind")),
        (20, ("warning", "clock_behind")),
        (None, ("skipped", "date_header_missing")),
    ],
)
def test_clock_skew_is_read_from_date_header(connected, offset, expected):
    date = formatdate(time.time() + offset, usegmt=True) if offset else "invalid"
    connected.faults.return_error("GET", "/v1/version", 200, {}, headers={"Date": date})
    assert get_outcomes()["clock_skew"] == expected


@given(
    skew=st.floats(-60, 60),
    request_seconds=st.floats(0, 10),
    response_seconds=st.floats(0, 10),
    server_time=st.floats(1000, 1001),
)
def test_classify_clock_skew_any_latency_is_truthful(
    skew, request_seconds, response_seconds, server_time
):
    result = classify_clock_skew(
        sent_at=server_time + skew - request_seconds,
        received_at=server_time + skew + response_seconds,
        date=int(server_time),
    )

    tolerance = 1e-6
    if result.status == "passed":
        assert abs(skew) <= 5 + tolerance
    elif result.status == "skipped":
        assert abs(abs(skew) - 5) <= request_seconds + response_seconds + 1 + tolerance
    else:
        assert 5 <= result.params["skew_seconds"] <= abs(skew) + tolerance
        assert result.code == ("clock_ahead" if skew > 0 else "clock_behind")


def test_gateway_check_broken_route_fails_and_records_nothing(populated, configured_gateway):
    populated.stop()

    check = get_serialized_check("gateway")
    configured_gateway.flush_records()

    assert (check["status"], check["code"]) == ("failed", "gateway_route_failed")
    assert check["params"] == {"http_status": 502}
    assert all(name in check["fix"] for name in ("HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE"))
    assert (RequestLog.objects.count(), CauseRollup.objects.count()) == (0, 0)


def test_gateway_records_every_request_except_probe(configured_gateway):
    url = configured_gateway.url
    run_checks()
    requests.get(f"{url}/v1/version", timeout=30)
    requests.get(f"{url}/v1/me?tokendeck_doctor=1", timeout=30)
    requests.post(f"{url}/v1/version?tokendeck_doctor=1", timeout=30)
    requests.get(f"{url}/v1/version?tokendeck_doctor=1", headers={"Authorization": "a"}, timeout=30)
    configured_gateway.flush_records()

    assert RequestLog.objects.count() == 4


def test_gateway_check_without_gateway_never_passes(connected, settings):
    settings.GATEWAY_URL = ""
    assert get_outcomes()["gateway"] == ("skipped", "gateway_url_missing")
    settings.GATEWAY_URL = connected.url
    assert get_outcomes()["gateway"] == ("failed", "gateway_unrecognized")
    connected.stop()
    assert get_outcomes()["gateway"] == ("failed", "gateway_not_responding")


@pytest.mark.parametrize("status", [None, 400, 401, 403, 500])
def test_report_omits_private_values(populated, configured_gateway, status):
    connection, [token] = Connection.objects.get(), populated.tokens.values()
    [organization] = populated.organizations.values()
    planted = [
        *(connection.access_token, connection.refresh_token, connection.anon_key),
        *(connection.account_id, connection.account_email, "127.0.0.1", "987654"),
        *(token.id, token.name, token.secret, organization.id, organization.name),
        *(PRIVATE_HOST, PROXY_PASSWORD, "planted_error_code"),
    ]
    if status:
        body = {"error": {"code": "planted_error_code", "message": " ".join(planted)}}
        populated.faults.return_error("GET", "*", status, body)

    report = run_checks()

    output = format_report(report) + json.dumps(serialize_report(report))
    assert report.has_failures == bool(status)
    assert [value for value in planted if value in output] == []


def test_report_unreachable_proxy_names_settings_only(connected, set_network_settings):
    Connection.objects.update(
        **dict.fromkeys(["address", "api_url", "supabase_url"], f"https://{PRIVATE_HOST}")
    )
    set_network_settings(HTTPS_PROXY=f"http://user:{PROXY_PASSWORD}@127.0.0.1:{find_free_port()}")

    report = run_checks()

    text = format_report(report)
    assert report.results["tokens"].params == {"reason": "unreachable"}
    assert report.results["clock_skew"].status == "skipped"
    assert "HTTPS_PROXY" in text
    assert [value for value in (PRIVATE_HOST, PROXY_PASSWORD, "127.0.0.1") if value in text] == []


def test_format_report_other_language_is_english(connected):
    with translation.override("ko"):
        assert "Passed   Tokens: " in format_report(run_checks())


def test_messages_cover_every_result_code():
    assert MESSAGES.keys() == set(ResultCode)
