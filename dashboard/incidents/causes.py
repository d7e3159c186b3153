"""Groups of failure causes that detection treats alike."""

from dashboard.nodaro.limits import LIMIT_CAUSES, FailureCause

UPSTREAM_CAUSES = frozenset(
    {
        FailureCause.UPSTREAM_ERROR,
        FailureCause.EDGE_ERROR,
        FailureCause.RESPONSE_TIMEOUT,
        FailureCause.TRUNCATED_RESPONSE,
    }
)
OUTAGE_CAUSES = UPSTREAM_CAUSES | {FailureCause.GATEWAY_FAILURE, FailureCause.LIMITER_DOWN}
KNOWN_CREDENTIAL_CAUSES = UPSTREAM_CAUSES | {FailureCause.OUT_OF_CREDITS, FailureCause.RUN_FAILED}
"""Unattributed failures with these causes open no incident, because anyone can send them."""
RATE_CAUSES = KNOWN_CREDENTIAL_CAUSES | {FailureCause.GATEWAY_FAILURE}
"""These have a background rate, which opens no incident."""
FAILING_CAUSES = RATE_CAUSES | OUTAGE_CAUSES
"""A burst of these opens an incident before the minimum duration."""
PER_CODE_CAUSES = frozenset(
    {FailureCause.OUT_OF_CREDITS, FailureCause.RUN_FAILED, FailureCause.ROUTE_LIMIT}
)
"""These have one incident per error code, including the empty code."""


def get_masking_causes(cause: str, *, is_attributed: bool) -> frozenset[FailureCause]:
    """Return the causes that end a request before it can show whether `cause` persists."""
    causes = set(OUTAGE_CAUSES)
    if is_attributed:
        causes.add(FailureCause.INVALID_TOKEN)
    if cause == FailureCause.RUN_FAILED:
        causes.add(FailureCause.OUT_OF_CREDITS)
    if cause in (FailureCause.OUT_OF_CREDITS, FailureCause.RUN_FAILED):
        causes |= LIMIT_CAUSES
    return frozenset(causes - {FailureCause(cause)})
