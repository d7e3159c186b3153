"""The message and the fix of each result, and the report as text and as JSON."""

from dataclasses import dataclass
from typing import Any

from django.utils import translation
from django.utils.functional import Promise
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.account.errors import NODARO_ERROR_MESSAGES
from dashboard.doctor.results import CheckName, CheckResult, CheckStatus, DoctorReport, ResultCode

CHECK_LABELS = {
    CheckName.SIGN_IN: _("Sign-in"),
    CheckName.TOKENS: _("Tokens"),
    CheckName.RUN_HISTORY: _("Run history"),
    CheckName.INVITATIONS: _("Invitations"),
    CheckName.CREDITS: _("Credits"),
    CheckName.CLOCK_SKEW: _("Clock skew"),
    CheckName.GATEWAY: _("Gateway route"),
}
STATUS_LABELS = {
    CheckStatus.PASSED: _("Passed"),
    CheckStatus.WARNING: _("Warning"),
    CheckStatus.FAILED: _("Failed"),
    CheckStatus.SKIPPED: _("Skipped"),
}

CONNECT_FIX = _("Connect on the Connection page, or run “tokendeck connect”.")
RETRY_FIX = _("Run the checks again. If the result is the same, file a bug with this report.")
NETWORK_FIX = _(
    "Check that Nodaro and its sign-in service are up. Behind a proxy, check HTTPS_PROXY, "
    "HTTP_PROXY and NO_PROXY. For a private CA, set SSL_CERT_FILE."
)
ACCOUNT_FIX = _("Check the account’s access and edition at Nodaro.")
HISTORY_FIX = _(
    "Ask Nodaro’s operator to let accounts read their own rows of workflow_executions. To work "
    "without run history, set TOKENDECK_RUN_HISTORY=false."
)
CLOCK_FIX = _("Enable time synchronization (NTP) on this host, and on Nodaro’s if you run it.")
NETWORK_REASONS = {
    *("unreachable", "no_answer", "response_too_slow"),
    *("tls_failed", "not_nodaro", "sign_in_unavailable"),
}

MESSAGES: dict[ResultCode, str | Promise] = {
    ResultCode.NOT_CONNECTED: _("Tokendeck is not connected to Nodaro."),
    ResultCode.LOGIN_REQUIRED: _("This check needs a valid login."),
    ResultCode.CALL_FAILED: _("The request failed."),
    ResultCode.TIMED_OUT: _("The check did not finish within %(timeout_seconds)d s."),
    ResultCode.INTERNAL_ERROR: _("The check raised %(exception)s."),
    ResultCode.LOGIN_ACCEPTED: _("Nodaro accepts the login, and its sign-in service responds."),
    ResultCode.LOGIN_EXPIRED: _("The login has expired, or the database is a restored backup."),
    ResultCode.SIGN_IN_CHANGED: _("The stored sign-in settings are out of date."),
    ResultCode.SIGN_IN_SERVICE_UNREACHABLE: _(
        "The sign-in service is not responding, so the login cannot be refreshed."
    ),
    ResultCode.TOKENS_READABLE: _("The token list is readable. Tokens: %(token_count)d."),
    ResultCode.HISTORY_READABLE: _("The run history is readable."),
    ResultCode.HISTORY_DISABLED: _("Run history is disabled by TOKENDECK_RUN_HISTORY."),
    ResultCode.HISTORY_DENIED: _("Nodaro does not allow reading the run history."),
    ResultCode.HISTORY_HIDDEN: _(
        "The run history is empty although Nodaro’s API lists runs, so access to it is denied."
    ),
    ResultCode.HISTORY_EMPTY: _("The account has no API runs, so access cannot be verified."),
    ResultCode.INVITATIONS_READABLE: _(
        "Invitations are readable. Organizations: %(organization_count)d."
    ),
    ResultCode.INVITATIONS_DENIED: _(
        "Organizations whose invitations are not readable: %(denied_count)d of "
        "%(organization_count)d."
    ),
    ResultCode.ORGANIZATIONS_UNSUPPORTED: _("This Nodaro has no organizations."),
    ResultCode.ORGANIZATIONS_UNAVAILABLE: _("Nodaro could not list the account’s organizations."),
    ResultCode.NO_ORGANIZATIONS: _("The account belongs to no organization."),
    ResultCode.CREDITS_READABLE: _("The credit balance is readable, and above zero."),
    ResultCode.CREDITS_EXHAUSTED: _("The account has no credits left."),
    ResultCode.CREDITS_UNSUPPORTED: _(
        "This Nodaro reports no credit balance, which is normal outside the Cloud edition."
    ),
    ResultCode.CLOCK_SYNCHRONIZED: _("The clock is within %(max_skew_seconds)d s of Nodaro’s."),
    ResultCode.CLOCK_AHEAD: _("The clock is at least %(skew_seconds)d s ahead of Nodaro’s."),
    ResultCode.CLOCK_BEHIND: _("The clock is at least %(skew_seconds)d s behind Nodaro’s."),
    ResultCode.CLOCK_INCONCLUSIVE: _("The measurement was too imprecise to rule out clock skew."),
    ResultCode.DATE_HEADER_MISSING: _("Nodaro’s response has no valid Date header."),
    ResultCode.GATEWAY_FORWARDING: _("A request through the gateway reached Nodaro."),
    ResultCode.GATEWAY_URL_MISSING: _("The gateway’s URL is not configured."),
    ResultCode.GATEWAY_NOT_RESPONDING: _("The gateway does not respond at its URL."),
    ResultCode.GATEWAY_UNRECOGNIZED: _("The server at the gateway’s URL is not a gateway."),
    ResultCode.GATEWAY_NOT_CONNECTED: _("The gateway does not have Nodaro’s URL."),
    ResultCode.GATEWAY_ROUTE_FAILED: _("The gateway is running, but a request through it failed."),
}
FIXES: dict[ResultCode, str | Promise] = {
    ResultCode.NOT_CONNECTED: CONNECT_FIX,
    ResultCode.LOGIN_REQUIRED: CONNECT_FIX,
    ResultCode.CALL_FAILED: RETRY_FIX,
    ResultCode.TIMED_OUT: NETWORK_FIX,
    ResultCode.INTERNAL_ERROR: RETRY_FIX,
    ResultCode.LOGIN_EXPIRED: CONNECT_FIX,
    ResultCode.SIGN_IN_CHANGED: CONNECT_FIX,
    ResultCode.SIGN_IN_SERVICE_UNREACHABLE: NETWORK_FIX,
    ResultCode.HISTORY_DENIED: HISTORY_FIX,
    ResultCode.HISTORY_HIDDEN: HISTORY_FIX,
    ResultCode.HISTORY_EMPTY: _("Run the checks again after a token has started a run."),
    ResultCode.INVITATIONS_DENIED: _(
        "To see invites left, make the account an owner or admin of each active organization."
    ),
    ResultCode.ORGANIZATIONS_UNAVAILABLE: RETRY_FIX,
    ResultCode.CREDITS_EXHAUSTED: _("Add credits at Nodaro. Runs that need credits will fail."),
    ResultCode.CLOCK_AHEAD: CLOCK_FIX,
    ResultCode.CLOCK_BEHIND: CLOCK_FIX,
    ResultCode.CLOCK_INCONCLUSIVE: CLOCK_FIX,
    ResultCode.DATE_HEADER_MISSING: CLOCK_FIX,
    ResultCode.GATEWAY_URL_MISSING: _("Set TOKENDECK_GATEWAY_URL to the URL that clients use."),
    ResultCode.GATEWAY_NOT_RESPONDING: _(
        "Check that “tokendeck serve” is running, and that TOKENDECK_GATEWAY_URL is reachable "
        "from this host. Behind a proxy, add it to NO_PROXY. For a private CA, set SSL_CERT_FILE."
    ),
    ResultCode.GATEWAY_UNRECOGNIZED: _(
        "Point TOKENDECK_GATEWAY_URL at the gateway’s port. Behind a proxy, add it to NO_PROXY."
    ),
    ResultCode.GATEWAY_NOT_CONNECTED: _(
        "Give the gateway the same DATABASE_URL or TOKENDECK_DATA_DIR as the dashboard."
    ),
    ResultCode.GATEWAY_ROUTE_FAILED: _(
        "Check that Nodaro is up. In the gateway’s environment, check HTTPS_PROXY, HTTP_PROXY, "
        "NO_PROXY and SSL_CERT_FILE, then restart it. Its log has the cause of a failed connection."
    ),
}


@dataclass(frozen=True, kw_only=True)
class FormattedResult:
    name: CheckName
    result: CheckResult
    label: str
    status_label: str
    message: str
    fix: str
    """Empty if there is nothing to do."""


def format_results(report: DoctorReport) -> list[FormattedResult]:
    """Return the results in the active language."""
    return [
        FormattedResult(
            name=name,
            result=result,
            label=str(CHECK_LABELS[name]),
            status_label=str(STATUS_LABELS[result.status]),
            message=_format_message(result),
            fix=str(_select_fix(result)),
        )
        for name, result in report.results.items()
    ]


@translation.override("en")
def format_report(report: DoctorReport) -> str:
    """Return the text for a bug report, which is always in English."""
    lines = [
        f"Tokendeck {report.version}, Python {report.python_version}, {report.database_vendor}",
        f"Checked at {report.checked_at:%Y-%m-%d %H:%M:%S} UTC",
        "",
    ]
    for row in format_results(report):
        lines.append(f"{row.status_label:<8} {row.label}: {row.message} [{row.result.code}]")
        if row.fix:
            lines.append(f"{'':<8} Fix: {row.fix}")
    return "\n".join(lines)


@translation.override("en")
def serialize_report(report: DoctorReport) -> dict[str, Any]:
    return {
        "version": report.version,
        "python": report.python_version,
        "database": report.database_vendor,
        "checked_at": report.checked_at.isoformat(timespec="seconds"),
        "checks": [
            {
                "name": row.name,
                "status": row.result.status,
                "code": row.result.code,
                "params": dict(row.result.params),
                "message": row.message,
                "fix": row.fix or None,
            }
            for row in format_results(report)
        ],
    }


def _format_message(result: CheckResult) -> str:
    sentences = [str(MESSAGES[result.code]) % result.params]
    if reason := result.params.get("reason"):
        sentences.append(str(NODARO_ERROR_MESSAGES[str(reason)]))
    if "http_status" in result.params:
        sentences.append(gettext("HTTP status: %(http_status)d.") % result.params)
    return " ".join(sentences)


def _select_fix(result: CheckResult) -> str | Promise:
    if result.code is ResultCode.CALL_FAILED:
        if result.params.get("reason") in NETWORK_REASONS:
            return NETWORK_FIX
        if result.params.get("http_status") == 403:
            return ACCOUNT_FIX
    return FIXES.get(result.code, "")
