"""Runs the checks concurrently, with one deadline."""

import logging
import platform
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version

from django import db
from django.utils import timezone

from dashboard.account.login import get_access_token, require_login
from dashboard.account.models import Connection
from dashboard.doctor import account_checks, network_checks
from dashboard.doctor.results import (
    CheckName,
    CheckResult,
    CheckStatus,
    DoctorReport,
    ResultCode,
    build_error_params,
)
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import (
    LoginExpiredError,
    NodaroError,
    NoResponseError,
    NotConnectedError,
)

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 20
ACCOUNT_CHECKS = {
    CheckName.SIGN_IN: account_checks.check_sign_in,
    CheckName.TOKENS: account_checks.check_tokens,
    CheckName.RUN_HISTORY: account_checks.check_run_history,
    CheckName.INVITATIONS: account_checks.check_invitations,
    CheckName.CREDITS: account_checks.check_credits,
}


def run_checks(*, timeout_seconds: float = TIMEOUT_SECONDS) -> DoctorReport:
    """Run every check. One that is unfinished after `timeout_seconds` has failed."""
    checked_at, deadline = timezone.now(), time.monotonic() + timeout_seconds
    connection = Connection.get_current()
    timed_out = CheckResult(
        CheckStatus.FAILED, ResultCode.TIMED_OUT, {"timeout_seconds": round(timeout_seconds)}
    )
    results = dict.fromkeys(CheckName, timed_out)

    def store_result(name: CheckName) -> None:
        results[name] = _convert_errors(name, partial(_run_check, name, connection, deadline))

    threads = [threading.Thread(target=store_result, args=[name], daemon=True) for name in results]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
    return DoctorReport(
        checked_at=checked_at,
        version=version("tokendeck"),
        python_version=platform.python_version(),
        database_vendor=db.connection.vendor,
        results=results.copy(),  # A thread that timed out may still store its result.
    )


def _run_check(name: CheckName, connection: Connection, deadline: float) -> CheckResult:
    if not connection.api_url:
        raise NotConnectedError
    if name is CheckName.CLOCK_SKEW:
        return network_checks.check_clock_skew(connection.api_url)
    if name is CheckName.GATEWAY:
        return network_checks.check_gateway_route()
    require_login(connection)
    # Not `get_connected_api`, whose failures change the connection's state and delay the jobs.
    api = NodaroApi(connection.instance, connection.account_id, partial(_get_jwt, deadline))
    return ACCOUNT_CHECKS[name](api)


def _convert_errors(name: CheckName, check: Callable[[], CheckResult]) -> CheckResult:
    """Return the result of `check`, or the result that describes its exception."""
    try:
        return check()
    except NotConnectedError:
        status = CheckStatus.FAILED if name is CheckName.SIGN_IN else CheckStatus.SKIPPED
        return CheckResult(status, ResultCode.NOT_CONNECTED)
    except LoginExpiredError:
        if name is CheckName.SIGN_IN:
            return CheckResult(CheckStatus.FAILED, ResultCode.LOGIN_EXPIRED)
        return CheckResult(CheckStatus.SKIPPED, ResultCode.LOGIN_REQUIRED)
    except NodaroError as error:
        return CheckResult(CheckStatus.FAILED, ResultCode.CALL_FAILED, build_error_params(error))
    except Exception as error:
        # The message is omitted: it may hold a private value, and a terminal shows the log too.
        exception, stack = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        logger.error("The %s check raised %s:\n%s", name, exception, stack)
        return CheckResult(CheckStatus.FAILED, ResultCode.INTERNAL_ERROR, {"exception": exception})


def _get_jwt(deadline: float, *, rejected: str | None = None) -> str:
    """Return the login's JWT, or stop a check that is about to send a request after `deadline`."""
    if time.monotonic() > deadline:
        raise NoResponseError
    # Python waits for an executor's thread at exit. An interrupted refresh would lose the login.
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(get_access_token, rejected=rejected)
        executor.submit(db.connections.close_all)
    return future.result()
