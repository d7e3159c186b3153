import pytest

from dashboard.nodaro.outcomes import classify_outcome


@pytest.mark.parametrize(
    ("status", "code", "cause", "outcome"),
    [
        (202, "", "", "success"),
        (304, "", None, "success"),
        (200, "", "truncated_response", "upstream_error"),
        (400, "validation_error", "", "client_error"),
        (401, "unauthorized", "", "auth_error"),
        (402, "insufficient_credits", "out_of_credits", "out_of_credits"),
        (429, "", "unknown", "rate_limited"),
        (502, "", "edge_error", "upstream_error"),
        (502, "gateway_unreachable", "gateway_failure", "gateway_error"),
        (503, "rate_limit_unavailable", "limiter_down", "upstream_error"),
        (999, "", "upstream_error", "upstream_error"),
        (None, "gateway_client_left", "response_timeout", "upstream_error"),
        (None, "gateway_client_left", "", "client_error"),
        (None, "", "", "gateway_error"),
    ],
)
def test_classify_outcome_uses_cause_before_status(status, code, cause, outcome):
    assert classify_outcome(status=status, code=code, cause=cause) == outcome
