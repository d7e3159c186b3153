"""Refresh of the stored login, serialized because reusing a refresh token revokes the login."""

from datetime import timedelta

from django.utils import timezone

from dashboard.account.models import Connection, ConnectionState
from dashboard.core import leases
from dashboard.nodaro import auth
from dashboard.nodaro.errors import LoginExpiredError, NotConnectedError, SignInUnavailableError

REFRESH_MARGIN = timedelta(minutes=2)
EMPTY_LOGIN_FIELDS = {"access_token": "", "refresh_token": "", "expires_at": None}


def get_access_token(*, rejected: str | None = None) -> str:
    """Return the stored JWT, refreshing it first if it is near expiry or equals `rejected`."""
    connection = _load_connection()
    if jwt := _get_valid_jwt(connection, rejected):
        return jwt
    try:
        with leases.hold_lease("nodaro-login", timeout_seconds=20):
            # The previous lease holder has probably refreshed the login already.
            connection = _load_connection()
            return _get_valid_jwt(connection, rejected) or _refresh_login(connection)
    except leases.LeaseUnavailableError as error:
        raise SignInUnavailableError from error


def build_login_fields(login: auth.NodaroLogin) -> dict[str, object]:
    return {
        "access_token": login.access_token,
        "refresh_token": login.refresh_token,
        # Computed from the local clock, which may differ from Nodaro's.
        "expires_at": timezone.now() + timedelta(seconds=login.expires_in),
    }


def require_login(connection: Connection) -> None:
    if not connection.has_login:
        raise (
            LoginExpiredError
            if connection.state == ConnectionState.NEEDS_RECONNECT
            else NotConnectedError
        )


def _load_connection() -> Connection:
    connection = Connection.objects.first() or Connection()
    require_login(connection)
    return connection


def _get_valid_jwt(connection: Connection, rejected: str | None) -> str | None:
    jwt: str = connection.access_token
    expires_at = connection.expires_at
    if jwt == rejected or not expires_at or timezone.now() >= expires_at - REFRESH_MARGIN:
        return None
    return jwt


def _refresh_login(connection: Connection) -> str:
    # Matches nothing if an admin replaces or erases the login during the request.
    row = Connection.objects.filter(expires_at=connection.expires_at)
    try:
        login = auth.refresh_login(connection.instance, connection.refresh_token)
    except LoginExpiredError as error:
        row.update(
            **EMPTY_LOGIN_FIELDS,
            state=ConnectionState.NEEDS_RECONNECT,
            failure_code=error.code,
            failing_since=timezone.now(),
        )
        raise
    row.update(**build_login_fields(login))
    return login.access_token
