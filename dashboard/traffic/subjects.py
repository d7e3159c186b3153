"""Subjects: values that distinguish failures with one cause, such as two webhooks' 429s."""

from dashboard.nodaro.limits import FailureCause, get_limit_definition
from dashboard.traffic.records import RequestRecord

PER_TOKEN_CAUSES = (FailureCause.TOKEN_BUDGET, FailureCause.INVALID_TOKEN)
CODE_SUBJECT_CAUSES = (
    FailureCause.GATEWAY_FAILURE,
    FailureCause.OUT_OF_CREDITS,
    FailureCause.UPSTREAM_ERROR,
    FailureCause.RUN_FAILED,
    FailureCause.ROUTE_LIMIT,
)
"""The causes whose subject is an error code or empty, and therefore never names a caller."""
SUBJECT_COLUMN_BY_CAUSE: dict[str, str] = {
    **dict.fromkeys(PER_TOKEN_CAUSES, "prefix"),
    FailureCause.WEBHOOK: "path",
    FailureCause.APP_DAILY_RUNS: "path",
    FailureCause.INVITE_CAP: "organization_id",
    **dict.fromkeys(CODE_SUBJECT_CAUSES, "code"),
}
_ROUTE_INDEPENDENT_CAUSES = (
    *PER_TOKEN_CAUSES,
    FailureCause.GATEWAY_FAILURE,
    FailureCause.OUT_OF_CREDITS,
    FailureCause.UPSTREAM_ERROR,
    FailureCause.EDGE_ERROR,
    FailureCause.RESPONSE_TIMEOUT,
    FailureCause.TRUNCATED_RESPONSE,
)


def has_subject(cause: str, *, is_unattributed: bool) -> bool:
    """Return whether `cause` has a subject. A per-token cause has one only if unattributed."""
    return is_unattributed if cause in PER_TOKEN_CAUSES else cause in SUBJECT_COLUMN_BY_CAUSE


def get_route_and_subject(record: RequestRecord, token_id: int | None) -> tuple[str, str]:
    route = "" if record.cause in _ROUTE_INDEPENDENT_CAUSES else record.route
    if record.cause in CODE_SUBJECT_CAUSES and record.cause != FailureCause.GATEWAY_FAILURE:
        # Only a code with its own definition is a subject, which bounds the number of rollups.
        definition = get_limit_definition(record.cause, route, record.code)
        is_specific = definition is not get_limit_definition(record.cause, route)
        return route, record.code if is_specific else ""
    if has_subject(record.cause, is_unattributed=not token_id):
        return route, getattr(record, SUBJECT_COLUMN_BY_CAUSE[record.cause])
    return route, ""
