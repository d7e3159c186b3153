"""Revocation of a login that is no longer stored, because it was replaced or erased."""

from dashboard.account.errors import LoginNotRevokedError
from dashboard.account.models import Connection
from dashboard.nodaro import auth
from dashboard.nodaro.errors import LoginExpiredError, NodaroError, NodaroHttpError
from dashboard.nodaro.instance import parse_session_id


def is_separate_login(previous: Connection, login: auth.NodaroLogin, *, is_cookie: bool) -> bool:
    """Return whether revoking `previous` is certain to leave `login` valid.

    A password or Google starts a new session, but a cookie can continue the stored one.
    """
    session_ids = {parse_session_id(previous.access_token), parse_session_id(login.access_token)}
    return not is_cookie or (len(session_ids) == 2 and "" not in session_ids)


def revoke_detached_login(previous: Connection) -> None:
    """Revoke the login in the unsaved copy `previous`, at the Supabase URL that issued it.

    Raise `LoginNotRevokedError` if it may still be valid.
    """
    instance = previous.instance
    try:
        try:
            auth.sign_out(instance, previous.access_token)
        except NodaroHttpError as error:
            if error.status not in (401, 403):
                raise
            # The JWT has expired, or the login has ended. Only a refresh shows which.
            login = auth.refresh_login(instance, previous.refresh_token)
            auth.sign_out(instance, login.access_token)
    except LoginExpiredError:
        return
    except NodaroError as error:
        raise LoginNotRevokedError(address=instance.supabase_url) from error
