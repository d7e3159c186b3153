"""The outcome class of a finished request."""

from enum import StrEnum

from dashboard.nodaro.limits import FailureCause


class Outcome(StrEnum):
    SUCCESS = "success"
    RATE_LIMITED = "rate_limited"
    OUT_OF_CREDITS = "out_of_credits"
    AUTH_ERROR = "auth_error"
    CLIENT_ERROR = "client_error"
    UPSTREAM_ERROR = "upstream_error"
    GATEWAY_ERROR = "gateway_error"


FAILING_OUTCOMES = frozenset(
    {Outcome.OUT_OF_CREDITS, Outcome.UPSTREAM_ERROR, Outcome.GATEWAY_ERROR}
)
"""The outcomes that count towards `failing` health: 402, 5xx and no response."""

_OUTCOME_BY_CAUSE: dict[str | None, Outcome] = {
    FailureCause.GATEWAY_FAILURE: Outcome.GATEWAY_ERROR,
    FailureCause.RESPONSE_TIMEOUT: Outcome.UPSTREAM_ERROR,
    FailureCause.TRUNCATED_RESPONSE: Outcome.UPSTREAM_ERROR,
}
_OUTCOME_BY_STATUS = {
    401: Outcome.AUTH_ERROR,
    402: Outcome.OUT_OF_CREDITS,
    429: Outcome.RATE_LIMITED,
}


def classify_outcome(*, status: int | None, code: str, cause: str | None) -> Outcome:
    """Return the outcome of a finished request. The caller excludes open requests."""
    if outcome := _OUTCOME_BY_CAUSE.get(cause):
        return outcome
    if status is None:
        # With no `code` either, the gateway stopped before it recorded a response.
        return Outcome.CLIENT_ERROR if code else Outcome.GATEWAY_ERROR
    if status < 400:
        return Outcome.SUCCESS
    if status >= 500:
        return Outcome.UPSTREAM_ERROR
    return _OUTCOME_BY_STATUS.get(status, Outcome.CLIENT_ERROR)
