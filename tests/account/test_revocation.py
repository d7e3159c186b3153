import json

import pytest

from dashboard.account.client import get_connected_api
from dashboard.account.credentials import CookieCredentials, PasswordCredentials
from dashboard.account.errors import LoginNotRevokedError, NodaroCallError
from dashboard.account.models import Connection
from dashboard.audit.models import AuditEntry
from dashboard.demo.sandbox.logins import encode_base64url
from tests.fixtures.account import connect_to_sandbox


@pytest.mark.parametrize("uses_cookie", [False, True])
@pytest.mark.parametrize("is_jwt_expired", [False, True])
def test_reconnect_revokes_only_replaced_login(connected, uses_cookie, is_jwt_expired):
    logins = connected.logins
    logins.start_login(connected.user)
    if is_jwt_expired:
        logins.expire_jwts()
    cookies = logins.create_cookies(connected.user).values() if uses_cookie else None
    connect_to_sandbox(connected, cookies and CookieCredentials(*cookies))

    _replaced_login, browser_login, new_login = logins.all
    assert logins.live == [browser_login, new_login]
    assert AuditEntry.objects.get(action="connection.revoke_login").failure is None


def test_reconnect_with_cookie_of_stored_session_keeps_login(connected):
    payload = json.dumps({"refresh_token": Connection.objects.get().refresh_token}).encode()
    connect_to_sandbox(connected, CookieCredentials(f"base64-{encode_base64url(payload)}"))

    assert connected.find_calls("POST", "*/logout") == []
    connected.logins.expire_jwts()
    assert get_connected_api().list_tokens() == []


def test_failed_reconnect_keeps_stored_login(connected):
    with pytest.raises(NodaroCallError):
        connect_to_sandbox(connected, PasswordCredentials(connected.email, "wrong"))
    assert len(connected.logins.live) == 1


def test_reconnect_warns_and_audits_failed_revocation(connected):
    connected.faults.return_error("POST", "*/logout", 503)
    warnings = []
    connection = connect_to_sandbox(connected, on_warning=warnings.append)

    assert connection.state == "ok"
    assert [type(warning) for warning in warnings] == [LoginNotRevokedError]
    entry = AuditEntry.objects.get(action="connection.revoke_login")
    assert entry.failure.address == connected.supabase_url
