import pytest

from dashboard.nodaro.budget import is_counted, is_uncounted_response, parse_effective_limit
from dashboard.nodaro.routes import match_route


@pytest.mark.parametrize(
    ("method", "path", "counted"),
    [
        ("POST", "/v1/api/run", True),
        ("POST", "/v1/api/%72un", True),
        ("GET", "/v1/api/workflows", True),
        ("HEAD", "/v1/api/workflows", True),
        ("GET", "/v1/%61pi/workflows", True),
        ("GET", "/v1/api/run", False),
        ("POST", "/v1/api/run/", False),
        ("GET", "/v1/api//workflows", False),
        ("GET", "/v1/api%2Fworkflows", False),
        ("GET", "/v1/API/Workflows", False),
        ("GET", "/v1/api/status/1", False),
        ("POST", "/v1/workflows/1/run", False),
    ],
)
def test_only_runs_and_workflow_lists_are_counted(method, path, counted):
    assert is_counted(method, match_route(path).template) is counted


@pytest.mark.parametrize(
    ("status", "code", "message", "expected"),
    [
        (401, "unauthorized", "", True),
        (400, "validation_error", "", True),
        (400, "", "", True),
        (400, "token_workspace_mismatch", "", True),
        (404, "workspace_not_found", "", True),
        (413, "", "", True),
        (415, "", "", True),
        (403, "access_blocked", "", True),
        (403, "not_a_member", "", True),
        (403, "member_suspended", "", True),
        (403, "forbidden", "This API key is limited to some workflows", True),
        (403, "forbidden", "Token not authorized for this workflow", False),
        (400, "locked_field", "", False),
        (400, "preview_review_required", "", False),
        (404, "not_found", "", False),
        (500, "", "", False),
        (202, "", "", False),
        (418, "something_new", "", False),
    ],
)
def test_only_known_responses_are_uncounted(status, code, message, expected):
    assert is_uncounted_response(status, code, message) is expected


def test_parse_effective_limit_reads_429_message():
    assert parse_effective_limit("Too many requests. Max 30 per minute.") == 30
    assert parse_effective_limit("Too many requests.") is None
