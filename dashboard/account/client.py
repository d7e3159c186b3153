"""The API client for the connected account, which records connection health on each call."""

import logging
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import wraps

from django.db.models import QuerySet
from django.utils import timezone

from dashboard.account.login import get_access_token, require_login
from dashboard.account.models import LOGIN_STATES, MAX_BACKOFF, Connection, ConnectionState
from dashboard.core.job_result import JobResult
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import (
    LoginExpiredError,
    NodaroError,
    NodaroHttpError,
    NotConnectedError,
    SignInChangedError,
    SignInUnavailableError,
)
from dashboard.nodaro.transport import QueryParams

logger = logging.getLogger(__name__)

MIN_BACKOFF = timedelta(seconds=5)
ACCOUNT_ERROR_CODES = {
    "access_blocked",
    "api_tokens_payer_only",
    "edition_required",
    "sso_required",
}
HEALTHY_FIELDS = {
    "state": ConnectionState.OK,
    "failure_code": "",
    "failing_since": None,
    "retry_at": None,
}


def get_connected_api() -> NodaroApi:
    """Return the API client, ignoring any backoff. Do not use it inside a transaction.

    Raise `NotConnectedError` or `LoginExpiredError` if there is no login.
    """
    connection = Connection.get_current()
    require_login(connection)
    return _MonitoredApi(connection.instance, connection.account_id, get_access_token)


def nodaro_job(function: Callable[[NodaroApi], object]) -> Callable[[], JobResult | None]:
    """Wrap `function(api)` as a job that is skipped without a login and during backoff."""

    @wraps(function)
    def run_job() -> JobResult | None:
        connection = Connection.get_current()
        if not connection.has_login or connection.is_backing_off:
            return JobResult.INCOMPLETE
        try:
            function(get_connected_api())
        except NodaroError as error:
            logger.warning("%s could not call Nodaro: %r", function.__name__, error.code)
            return JobResult.INCOMPLETE
        return None

    return run_job


class _MonitoredApi(NodaroApi):
    """Records connection health. Supabase reads are excluded, as they fail independently."""

    def send_request[T](
        self,
        method: str,
        path: str,
        response_type: type[T],
        *,
        query: QueryParams | None = None,
        body: Mapping[str, object] | None = None,
    ) -> T:
        try:
            result = super().send_request(method, path, response_type, query=query, body=body)
        except NodaroError as error:
            if _is_outage(error):
                _record_outage(error)
            if isinstance(error, SignInUnavailableError) and _filter_sign_in_changed().exists():
                raise SignInChangedError from error
            raise
        _filter_signed_in().update(**HEALTHY_FIELDS, last_success_at=timezone.now())
        return result


def _is_outage(error: NodaroError) -> bool:
    """Return False for an error specific to one request or a missing login, otherwise True."""
    if isinstance(error, NodaroHttpError):
        return error.status >= 500 or error.status == 429 or error.code in ACCOUNT_ERROR_CODES
    return not isinstance(error, LoginExpiredError | NotConnectedError)


def _record_outage(error: NodaroError) -> None:
    now = timezone.now()
    failing_since = min(Connection.get_current().failing_since or now, now)
    # Using the outage's duration doubles the backoff, regardless of how many jobs fail.
    backoff = min(max(now - failing_since, MIN_BACKOFF), MAX_BACKOFF)
    # Only a successful call or rediscovery ends SIGN_IN_CHANGED.
    _filter_sign_in_changed().update(retry_at=now + backoff)
    _filter_signed_in().exclude(state=ConnectionState.SIGN_IN_CHANGED).update(
        state=ConnectionState.UNREACHABLE,
        failure_code=error.code,
        failing_since=failing_since,
        retry_at=now + backoff,
    )


def _filter_signed_in() -> QuerySet[Connection]:
    """Return the connection if it has a login, so that a late call cannot undo a disconnect."""
    return Connection.objects.filter(state__in=LOGIN_STATES)


def _filter_sign_in_changed() -> QuerySet[Connection]:
    return Connection.objects.filter(state=ConnectionState.SIGN_IN_CHANGED)
