"""The checks that use the account's login. A `NodaroError` from one of them is a failure."""

from datetime import UTC, datetime

from django.conf import settings

from dashboard.account.errors import SupabaseUnreachableError
from dashboard.account.rediscovery import detect_sign_in_change
from dashboard.doctor.results import CheckResult, CheckStatus, ResultCode
from dashboard.invites.jobs import COUNTED_STATES
from dashboard.nodaro import executions
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import NodaroError, NodaroHttpError
from dashboard.nodaro.schemas import NodaroSchema

UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


class _CreditBalance(NodaroSchema, frozen=True):
    total: float


def check_sign_in(api: NodaroApi) -> CheckResult:
    """Check the login and the sign-in service. A JWT stays valid while that service is down."""
    result = CheckResult(CheckStatus.PASSED, ResultCode.LOGIN_ACCEPTED)
    try:
        if change := detect_sign_in_change(api.instance):
            return CheckResult(CheckStatus.FAILED, ResultCode.SIGN_IN_CHANGED, {"reason": change})
    except SupabaseUnreachableError:
        result = CheckResult(CheckStatus.FAILED, ResultCode.SIGN_IN_SERVICE_UNREACHABLE)
    except NodaroError:
        api.get_profile()  # If this fails too, its error is the more relevant one.
        raise
    api.get_profile()
    return result


def check_tokens(api: NodaroApi) -> CheckResult:
    params = {"token_count": len(api.list_tokens())}
    return CheckResult(CheckStatus.PASSED, ResultCode.TOKENS_READABLE, params)


def check_run_history(api: NodaroApi) -> CheckResult:
    """Pass only if a row was read: row-level security makes a closed history look empty."""
    if not settings.RUN_HISTORY:
        return CheckResult(CheckStatus.SKIPPED, ResultCode.HISTORY_DISABLED)
    try:
        if executions.fetch_page(api, since=UNIX_EPOCH, after=None, newest_first=True):
            return CheckResult(CheckStatus.PASSED, ResultCode.HISTORY_READABLE)
    except executions.RunHistoryUnavailableError:
        return CheckResult(CheckStatus.FAILED, ResultCode.HISTORY_DENIED)
    try:
        executions.check_readable(api)
    except executions.RunHistoryUnavailableError:
        return CheckResult(CheckStatus.FAILED, ResultCode.HISTORY_HIDDEN)
    return CheckResult(CheckStatus.SKIPPED, ResultCode.HISTORY_EMPTY)


def check_invitations(api: NodaroApi) -> CheckResult:
    profile = api.get_profile()
    if profile.organizations_unavailable:
        return CheckResult(CheckStatus.SKIPPED, ResultCode.ORGANIZATIONS_UNAVAILABLE)
    if profile.organizations is None:
        return CheckResult(CheckStatus.SKIPPED, ResultCode.ORGANIZATIONS_UNSUPPORTED)
    if not profile.organizations:
        return CheckResult(CheckStatus.SKIPPED, ResultCode.NO_ORGANIZATIONS)
    params = {"organization_count": len(profile.organizations)}
    if denied_count := sum(
        not _can_list_invitations(api, organization.id) for organization in profile.organizations
    ):
        params["denied_count"] = denied_count
        return CheckResult(CheckStatus.WARNING, ResultCode.INVITATIONS_DENIED, params)
    return CheckResult(CheckStatus.PASSED, ResultCode.INVITATIONS_READABLE, params)


def check_credits(api: NodaroApi) -> CheckResult:
    try:
        balance = api.send_request("GET", "/v1/credits/balance", _CreditBalance)
    except NodaroHttpError as error:
        if error.status != 404:
            raise
        return CheckResult(CheckStatus.SKIPPED, ResultCode.CREDITS_UNSUPPORTED)
    if balance.total <= 0:
        return CheckResult(CheckStatus.WARNING, ResultCode.CREDITS_EXHAUSTED)
    return CheckResult(CheckStatus.PASSED, ResultCode.CREDITS_READABLE)


def _can_list_invitations(api: NodaroApi, organization_id: str) -> bool:
    try:
        for state in COUNTED_STATES:
            api.list_invitations(organization_id, state)
    except NodaroHttpError as error:
        if error.status not in (403, 404):
            raise
        return False
    return True
