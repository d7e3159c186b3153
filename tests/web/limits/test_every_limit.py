"""Each row of the limits table, from the sandbox through the real gateway to the page."""

import pytest

from dashboard.invites.jobs import sync_invites
from dashboard.nodaro.limits import LIMITS, METRIC_LIMIT_KEYS, OTHER_CAUSES

pytestmark = pytest.mark.usefixtures("frozen_clock")

# Limit key, request line, number of requests accepted, and the expected usage text.
LIMIT_CASES = [
    ("token_budget", "GET /v1/api/workflows", 30, "checkout 30 / 30 resets in"),
    ("webhook", "POST {webhook}", 10, "10 / 10 resets in 60 s"),
    ("app_daily_runs", "POST /v1/app/poster/run", 2, "Not reported by Nodaro"),
    ("video_imports", "POST /v1/download-video", 4, "Not reported by Nodaro"),
    ("video_overlay", "POST /v1/video-overlay", 30, "This account 30 / 30 resets in 60 s"),
    ("freecut_export", "POST /v1/freecut-export", 10, "checkout 10 / 10 resets in 60 s, reported"),
    ("character_training", "POST /v1/characters/c1/train", 3, "checkout 3 / 3"),
    ("oauth_registration", "POST /v1/oauth/register", 60, "Gateway IP address 60 / 60"),
    ("new_organizations", "POST /v1/orgs", 3, "Not reported by Nodaro"),
    ("workspace_joins", "POST /v1/workspaces/join", 10, "This account 10 / 10"),
    ("collaborators", "POST /v1/workflows/w1/collaborators", 20, "This account 20 / 20"),
    ("usage_exports", "GET /v1/orgs/o1/usage?format=csv", 10, "Not reported by Nodaro"),
    ("usage_exports", "GET /v1/workspaces/w1/usage?format=csv", 10, "Not reported by Nodaro"),
    ("invite_cap", "POST {invitations}", 1, "Acme 0 / 500 left (estimate)"),
    ("public_lookups", "GET /v1/invitations/by-token/t1", 20, "20 / 20"),
    ("shots_id", "GET /v1/shots/s1", 60, "60 / 60"),
    ("sso_provider", "GET /v1/sso/okta", 20, "20 / 20"),
    ("shot_sequence_resolve", "POST /v1/shot-sequence/resolve", 30, "This account 30 / 30"),
    (
        "profile_attribution",
        "POST /v1/profile/attribution",
        5,
        "checkout 5 / 5 resets in 60 s, rep",
    ),
]
LIMITS_BY_KEY = {limit.key: limit for limit in (*LIMITS, *OTHER_CAUSES)}


def list_failing_keys(page):
    """Return the rows that have failures. Failed runs come from run history, which is not read."""
    keys = page.keys() & LIMITS_BY_KEY.keys() - {"run_failed"}
    return [key for key in keys if "None seen" not in page[key]]


def get_only_failing_key(page):
    (key,) = list_failing_keys(page)
    return key


def test_cases_cover_every_published_limit():
    metric_keys = {LIMITS_BY_KEY[key].metric_key for key, *_ in LIMIT_CASES}
    assert metric_keys | {"unknown"} == set(METRIC_LIMIT_KEYS)


@pytest.mark.parametrize(("key", "request_line", "accepted_count", "expected_usage"), LIMIT_CASES)
def test_429_appears_only_under_its_limit(
    connected,
    send_through_gateway,
    read_limits_page,
    key,
    request_line,
    accepted_count,
    expected_usage,
):
    connected.app_daily_runs = 2
    acme = connected.add_organization("Acme")
    connected.add_invitations(acme, 499)
    paths = {
        "webhook": connected.add_webhook().path,
        "invitations": f"/v1/orgs/{acme.id}/invitations",
    }
    method, path = request_line.format(**paths).split()
    body = {"emails": ["guest@example.com"]} if method == "POST" else None

    statuses = send_through_gateway(method, path, times=accepted_count + 2, json=body)
    sync_invites()
    page = read_limits_page()

    assert statuses.count(429) == 2
    assert get_only_failing_key(page) == key
    assert expected_usage in page[key]
    assert "2 Ongoing" in page[key]
    raise_remedy = "To stop the 429s, raise it"
    assert (raise_remedy if key == "token_budget" else LIMITS_BY_KEY[key].remedy) in page[key]
    assert page["verdict"].startswith(f"1 limit is returning 429s now. {LIMITS_BY_KEY[key].name}")
    assert (raise_remedy in page["verdict"]) == (key == "token_budget")


def test_unrecognized_429_is_unknown_limit(connected, send_through_gateway, read_limits_page):
    connected.faults.return_html("GET", "/v1/api/workflows", status=429)
    send_through_gateway("GET", "/v1/api/workflows")
    assert get_only_failing_key(read_limits_page()) == "unknown"


def assert_non_limit_failure(page, key):
    assert get_only_failing_key(page) == key
    assert page[key] in page["other-errors"]
    assert "None seen" in page["other_errors"]
    assert page["verdict"].startswith("Requests are failing, but not because of a limit.")
    assert "Raise" not in page["verdict"]


def test_limiter_503_is_not_a_limit(connected, send_through_gateway, read_limits_page):
    connected.limiter_down = True
    assert send_through_gateway("POST", "/v1/video-overlay") == [503]
    page = read_limits_page()
    assert_non_limit_failure(page, "limiter_down")
    assert "No open window seen" in page["video_overlay"]


def test_revoked_token_401_is_not_a_limit(
    connected, token, send_through_gateway, read_limits_page, frozen_clock
):
    send_through_gateway("GET", "/v1/me")
    connected.delete_token(token.remote)
    frozen_clock.shift(61)
    assert send_through_gateway("GET", "/v1/api/workflows") == [401]
    page = read_limits_page()
    assert_non_limit_failure(page, "dead_token")
    assert "checkout" in page["dead_token"]


def test_gateway_failure_is_not_a_limit(connected, send_through_gateway, read_limits_page):
    connected.stop()
    assert send_through_gateway("GET", "/v1/api/workflows") == [502]
    assert_non_limit_failure(read_limits_page(), "gateway_failure")


def test_429_on_unknown_route_is_route_limit(connected, send_through_gateway, read_limits_page):
    connected.faults.return_error("POST", "/v1/new", status=429, code="rate_limit_exceeded")
    send_through_gateway("POST", "/v1/new")
    page = read_limits_page()
    assert get_only_failing_key(page) == "route_limit"
    assert "/v1/*" in page["route_limit"]


@pytest.mark.parametrize(
    ("status", "code", "key", "remedy"),
    [
        (402, "budget_exceeded", "out_of_credits", "increase the workspace’s budget"),
        (500, "internal_error", "upstream_error", "The fault is at Nodaro."),
        (503, "uploads_busy", "upstream_error", "users share this capacity"),
    ],
)
def test_402_and_5xx_are_other_errors_with_own_remedy(
    connected, send_through_gateway, read_limits_page, status, code, key, remedy
):
    send_through_gateway("GET", "/v1/me")
    connected.faults.return_error("POST", "/v1/upload", status=status, code=code)
    send_through_gateway("POST", "/v1/upload", times=2)
    page = read_limits_page()
    assert_non_limit_failure(page, key)
    assert remedy in page[key]
    assert remedy in page["verdict"]


def test_unclassified_errors_are_counted_separately(
    connected, send_through_gateway, read_limits_page
):
    send_through_gateway("GET", "/v1/me", times=20)
    send_through_gateway("POST", "/v1/api/run", json={}, times=3)
    page = read_limits_page()
    assert list_failing_keys(page) == []
    assert page["run_failed"].endswith("Not observed")
    assert page["other_errors"].endswith(" 3 All 4xx, including 429s")
    assert page["verdict"].startswith("No requests are being rate limited")
    assert "3 requests failed with other errors in the past hour." in page["verdict"]
