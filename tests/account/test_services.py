from dataclasses import replace

import pytest
from django.core import serializers
from django.db import connection as database_connection

from dashboard.account import errors
from dashboard.account.client import get_connected_api
from dashboard.account.credentials import CookieCredentials, PasswordCredentials
from dashboard.account.discovery import find_instance
from dashboard.account.models import Connection
from dashboard.account.services import connect_account, disconnect_account
from dashboard.audit.models import AuditEntry
from dashboard.tokens.models import Token
from tests.fixtures.account import connect_to_sandbox

pytestmark = pytest.mark.usefixtures("database")

API_TOKEN = "ndr_" + "5c" * 32


def build_cookie_credentials(sandbox, user):
    return CookieCredentials(*sandbox.logins.create_cookies(user).values())


def test_connect_runs_first_sync_and_is_audited(sandbox):
    sandbox.add_token("checkout")
    connection = connect_to_sandbox(sandbox)

    assert (connection.state, connection.account_email) == ("ok", sandbox.email)
    assert [token.name for token in Token.objects.all()] == ["checkout"]
    entry = AuditEntry.objects.get(action="connection.connect")
    assert (entry.subject_label, entry.new, entry.failure) == (sandbox.email, sandbox.url, None)


@pytest.mark.postgresql
def test_database_has_no_password_or_plaintext_login(connected):
    with database_connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {Connection._meta.db_table}")
        stored = repr(cursor.fetchall()) + serializers.serialize("json", AuditEntry.objects.all())
    secrets = [connected.password, *connected.logins.jwts, *connected.logins.all[0].refresh_tokens]
    assert connected.email in stored
    assert not any(secret in stored for secret in secrets)


def test_connect_reports_and_audits_wrong_password(sandbox):
    with pytest.raises(
        errors.NodaroCallError, check=lambda error: error.reason == "invalid_credentials"
    ):
        connect_to_sandbox(sandbox, PasswordCredentials(sandbox.email, "wrong"))
    assert Connection.get_current().state == "none"
    assert AuditEntry.objects.get().failure.reason == "invalid_credentials"


def test_connect_does_not_send_password_when_password_sign_in_is_disabled(sandbox):
    sandbox.password_sign_in = False
    with pytest.raises(errors.PasswordSignInDisabledError):
        connect_to_sandbox(sandbox)
    assert sandbox.find_calls("POST", "*") == []


@pytest.mark.parametrize("missing_field", ["supabase_url", "anon_key"])
def test_connect_rejects_instance_without_supabase(sandbox, actor, missing_field):
    instance = replace(find_instance(sandbox.url), **{missing_field: ""})
    credentials = PasswordCredentials(sandbox.email, sandbox.password)
    sandbox.calls.clear()
    with pytest.raises(errors.SupabaseNotConfiguredError):
        connect_account(actor=actor, instance=instance, credentials=credentials, confirmed=True)
    assert sandbox.calls == []


def test_connect_normalizes_pasted_email(sandbox):
    credentials = PasswordCredentials(" <Owner＠example.com>\n", sandbox.password)
    assert connect_to_sandbox(sandbox, credentials).state == "ok"


@pytest.mark.parametrize(
    "credentials",
    [
        PasswordCredentials("owner@example.com", f"Bearer {API_TOKEN}"),
        PasswordCredentials(API_TOKEN, "secret"),
    ],
)
def test_connect_rejects_api_token_without_sending_or_storing_it(sandbox, credentials):
    with pytest.raises(errors.UnexpectedApiTokenError):
        connect_to_sandbox(sandbox, credentials)
    assert sandbox.find_calls("POST", "*") == []
    assert API_TOKEN not in serializers.serialize("json", AuditEntry.objects.all())


def test_connect_rejects_community_edition_and_revokes_login(sandbox):
    sandbox.edition = "community"
    with pytest.raises(
        errors.NodaroCallError, check=lambda error: error.reason == "edition_required"
    ):
        connect_to_sandbox(sandbox)
    assert sandbox.logins.live == []
    assert Connection.get_current().api_url == ""


def test_connect_reports_login_rejected_by_nodaro(sandbox):
    sandbox.faults.return_error("GET", "/v1/api-tokens", 401)
    with pytest.raises(errors.LoginRejectedError):
        connect_to_sandbox(sandbox)


@pytest.mark.parametrize("disconnected", [False, True])
def test_connect_rejects_different_account(connected, actor, disconnected):
    other = connected.add_user("other@example.com")
    if disconnected:
        disconnect_account(actor=actor)
    before = Connection.objects.values().get()

    with pytest.raises(errors.AccountMismatchError) as raised:
        connect_to_sandbox(connected, PasswordCredentials(other.email, other.password))

    assert raised.value.params == {"known": "owner@example.com", "other": "other@example.com"}
    assert Connection.objects.values().get() == before
    assert other not in [login.user for login in connected.logins.live]


def test_rejected_cookie_login_is_not_revoked(connected):
    other = connected.add_user("other@example.com")
    with pytest.raises(errors.AccountMismatchError):
        connect_to_sandbox(connected, build_cookie_credentials(connected, other))
    assert other in [login.user for login in connected.logins.live]


def test_connect_twice_with_same_cookie_keeps_login_valid(sandbox):
    cookie = build_cookie_credentials(sandbox, sandbox.user)
    connect_to_sandbox(sandbox, cookie)
    connect_to_sandbox(sandbox, cookie)
    sandbox.logins.expire_jwts()
    assert get_connected_api().list_tokens() == []


def test_connect_rejects_expired_cookie(sandbox):
    cookie = build_cookie_credentials(sandbox, sandbox.user)
    sandbox.logins.end_all()
    with pytest.raises(errors.CookieExpiredError):
        connect_to_sandbox(sandbox, cookie)


def test_connect_sends_nothing_to_unconfirmed_url(connected, actor):
    moved_instance = replace(
        find_instance(connected.url), api_url=f"http://localhost:{connected.port}"
    )
    credentials = PasswordCredentials(connected.email, connected.password)
    connected.calls.clear()

    with pytest.raises(errors.UnconfirmedRiskError):
        connect_account(actor=actor, instance=moved_instance, credentials=credentials)
    assert connected.calls == []

    connection = connect_account(
        actor=actor, instance=moved_instance, credentials=credentials, confirmed=True
    )
    assert connection.api_url == moved_instance.api_url


def test_disconnect_revokes_only_own_login_and_keeps_api_url(connected, actor):
    connected.logins.start_login(connected.user)
    _tokendeck_login, owner_login = connected.logins.all

    assert disconnect_account(actor=actor)

    stored = Connection.objects.get()
    assert connected.logins.live == [owner_login]
    assert (stored.state, stored.access_token, stored.refresh_token) == ("none", "", "")
    assert stored.api_url == connected.url
    assert AuditEntry.objects.get(action="connection.disconnect").actor_name == actor.name


def test_disconnect_erases_login_during_outage(connected, actor):
    connected.stop()
    assert not disconnect_account(actor=actor)
    assert Connection.objects.get().refresh_token == ""
