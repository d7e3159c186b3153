"""Distinguishes a changed Supabase URL or key from an outage. It calls only stored URLs."""

from enum import StrEnum, auto

from dashboard.account.discovery import fetch_sign_in_methods
from dashboard.account.errors import SupabaseKeyRejectedError, SupabaseUnreachableError
from dashboard.account.models import Connection, ConnectionState
from dashboard.nodaro.errors import NodaroError, SignInUnavailableError
from dashboard.nodaro.instance import NodaroInstance, discover_instance


class SignInChange(StrEnum):
    """The values are stored as `Connection.failure_code`."""

    SUPABASE_URL_CHANGED = auto()
    SUPABASE_KEY_CHANGED = auto()


def check_sign_in_service() -> None:
    """While the login fails, set or clear SIGN_IN_CHANGED. The stored URLs and key are kept."""
    connection = Connection.get_current()
    if connection.failure_code not in (SignInUnavailableError.code, *SignInChange):
        return
    try:
        change = detect_sign_in_change(connection.instance)
    except NodaroError, SupabaseUnreachableError:
        return  # An outage is no evidence either way.
    # Matches nothing after a concurrent recovery, reconnect or disconnect.
    Connection.objects.filter(
        failure_code=connection.failure_code, connected_at=connection.connected_at
    ).update(
        state=ConnectionState.SIGN_IN_CHANGED if change else ConnectionState.UNREACHABLE,
        failure_code=change or SignInUnavailableError.code,
    )


def detect_sign_in_change(stored: NodaroInstance) -> SignInChange | None:
    """Return what differs from `stored`. An outage raises an error."""
    published_url = discover_instance(stored.address).supabase_url
    if published_url not in ("", stored.supabase_url, stored.overridden_supabase_url):
        return SignInChange.SUPABASE_URL_CHANGED
    try:
        fetch_sign_in_methods(stored)
    except SupabaseKeyRejectedError:
        return SignInChange.SUPABASE_KEY_CHANGED
    return None
