"""The results of the checks. They hold no text from Nodaro or from the settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto

from dashboard.account.errors import NODARO_ERROR_MESSAGES
from dashboard.nodaro.errors import NodaroError, NodaroHttpError, UnexpectedResponseError


class CheckName(StrEnum):
    SIGN_IN = auto()
    TOKENS = auto()
    RUN_HISTORY = auto()
    INVITATIONS = auto()
    CREDITS = auto()
    CLOCK_SKEW = auto()
    GATEWAY = auto()


class CheckStatus(StrEnum):
    PASSED = auto()
    WARNING = auto()
    FAILED = auto()
    SKIPPED = auto()


class ResultCode(StrEnum):
    """The values are part of `doctor --json`, so they never change."""

    NOT_CONNECTED = auto()
    LOGIN_REQUIRED = auto()
    CALL_FAILED = auto()
    TIMED_OUT = auto()
    INTERNAL_ERROR = auto()

    LOGIN_ACCEPTED = auto()
    LOGIN_EXPIRED = auto()
    SIGN_IN_CHANGED = auto()
    SIGN_IN_SERVICE_UNREACHABLE = auto()

    TOKENS_READABLE = auto()

    HISTORY_READABLE = auto()
    HISTORY_DISABLED = auto()
    HISTORY_DENIED = auto()
    HISTORY_HIDDEN = auto()
    HISTORY_EMPTY = auto()

    INVITATIONS_READABLE = auto()
    INVITATIONS_DENIED = auto()
    ORGANIZATIONS_UNSUPPORTED = auto()
    ORGANIZATIONS_UNAVAILABLE = auto()
    NO_ORGANIZATIONS = auto()

    CREDITS_READABLE = auto()
    CREDITS_EXHAUSTED = auto()
    CREDITS_UNSUPPORTED = auto()

    CLOCK_SYNCHRONIZED = auto()
    CLOCK_AHEAD = auto()
    CLOCK_BEHIND = auto()
    CLOCK_INCONCLUSIVE = auto()
    DATE_HEADER_MISSING = auto()

    GATEWAY_FORWARDING = auto()
    GATEWAY_URL_MISSING = auto()
    GATEWAY_NOT_RESPONDING = auto()
    GATEWAY_UNRECOGNIZED = auto()
    GATEWAY_NOT_CONNECTED = auto()
    GATEWAY_ROUTE_FAILED = auto()


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    code: ResultCode
    params: Mapping[str, int | str] = field(default_factory=dict)
    """Numbers, and identifiers that are defined in source code."""


@dataclass(frozen=True, kw_only=True)
class DoctorReport:
    checked_at: datetime
    version: str
    python_version: str
    database_vendor: str
    results: Mapping[CheckName, CheckResult]

    @property
    def has_failures(self) -> bool:
        return any(result.status is CheckStatus.FAILED for result in self.results.values())


def build_error_params(error: NodaroError) -> dict[str, int | str]:
    """Return the HTTP status of `error`, and its code if that is a known one.

    The message and any other code are dropped, because a response can echo private values.
    """
    params: dict[str, int | str] = {}
    if error.code in NODARO_ERROR_MESSAGES:
        params["reason"] = error.code
    if isinstance(error, NodaroHttpError | UnexpectedResponseError):
        params["http_status"] = error.status
    return params
