import json

import pytest
from django.urls import reverse

from dashboard.account.client import get_connected_api
from dashboard.account.credentials import PasswordCredentials
from dashboard.account.discovery import apply_supabase_settings, find_instance
from dashboard.account.errors import AccountIdChangedError, UnconfirmedRiskError
from dashboard.account.models import Connection
from dashboard.account.rediscovery import check_sign_in_service
from dashboard.account.services import connect_account
from dashboard.demo.sandbox.server import Sandbox
from dashboard.nodaro.errors import SignInChangedError, SignInUnavailableError
from dashboard.runtime.scheduler import discover_jobs
from tests.fixtures.account import connect_to_sandbox


def publish_supabase(sandbox, url, key):
    config = json.dumps({"supabaseUrl": url, "supabaseAnonKey": key})
    sandbox.config_js = f"window.__NODARO_RUNTIME__ = {config};"


def fail_call_and_rediscover(sandbox):
    sandbox.logins.expire_jwts()
    with pytest.raises(SignInUnavailableError):
        get_connected_api().list_tokens()
    check_sign_in_service()
    connection = Connection.get_current()
    return connection.state, connection.failure_code


@pytest.mark.parametrize("is_published", [True, False])
def test_changed_key_has_own_state_and_page(connected, client_as_admin, is_published):
    connected.anon_key = "sb_publishable_new"
    if not is_published:
        connected.config_js = ""

    assert fail_call_and_rediscover(connected) == ("sign_in_changed", "supabase_key_changed")
    with pytest.raises(SignInChangedError):
        get_connected_api().list_tokens()
    page = client_as_admin.get(reverse("account:connection")).text
    assert "no longer accepts the stored public key" in page
    assert 'id="nodaro_sign_in_changed"' in page
    assert "Reconnect</button>" in page


def test_reconnect_after_key_change_revokes_replaced_login(connected):
    connected.anon_key = "sb_publishable_new"
    fail_call_and_rediscover(connected)

    assert connect_to_sandbox(connected).state == "ok"
    assert connected.logins.live == connected.logins.all[1:]


def test_undone_key_change_recovers_without_reconnect(connected):
    previous_key, connected.anon_key = connected.anon_key, "sb_publishable_new"
    fail_call_and_rediscover(connected)
    connected.anon_key = previous_key

    assert get_connected_api().list_tokens() == []
    assert Connection.get_current().state == "ok"


def test_changed_project_receives_nothing_before_confirmation(connected):
    with Sandbox() as new_project:
        publish_supabase(connected, new_project.supabase_url, new_project.anon_key)
        connected.faults.return_error("GET", "/v1/api-tokens", 401)

        for _ in range(2):
            state = fail_call_and_rediscover(connected)
            assert state == ("sign_in_changed", "supabase_url_changed")
        with pytest.raises(UnconfirmedRiskError):
            connect_to_sandbox(connected)
        assert new_project.calls == []
    assert Connection.get_current().supabase_url == connected.supabase_url


@pytest.mark.parametrize("failing_path", ["*/auth/v1/token", "*/auth/v1/*"])
def test_sign_in_outage_is_not_reported_as_change(connected, failing_path):
    for method in ("GET", "POST"):
        connected.faults.return_error(method, failing_path, 503)
    assert fail_call_and_rediscover(connected) == ("unreachable", "sign_in_unavailable")


def test_manually_overridden_url_is_not_reported_as_change(sandbox, actor):
    publish_supabase(sandbox, "/internal", sandbox.anon_key)
    instance = apply_supabase_settings(find_instance(sandbox.url), url=sandbox.supabase_url, key="")
    credentials = PasswordCredentials(sandbox.email, sandbox.password)
    connect_account(actor=actor, instance=instance, credentials=credentials)
    sandbox.faults.return_error("POST", "*/auth/v1/token", 503)

    assert fail_call_and_rediscover(sandbox) == ("unreachable", "sign_in_unavailable")


def test_rediscovery_job_makes_no_call_while_connected(connected):
    connected.calls.clear()
    check_sign_in_service()
    assert connected.calls == []
    assert check_sign_in_service in discover_jobs()


def test_reconnect_rejects_same_email_with_new_account_id(connected):
    connected.user.id = "recreated"
    with pytest.raises(AccountIdChangedError):
        connect_to_sandbox(connected)
    assert connected.logins.live == connected.logins.all[:1]
