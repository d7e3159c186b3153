import pytest

from dashboard.nodaro.limits import (
    LIMIT_CAUSES,
    LIMITS,
    METRIC_LIMIT_KEYS,
    OTHER_CAUSES,
    PUBLISHED_LIMITS,
    FailureCause,
    classify_response,
    get_limit_definition,
)
from dashboard.nodaro.routes import KNOWN_ROUTES, match_route
from dashboard.nodaro.size_limits import SIZE_LIMITS

EXCEEDED = "rate_limit_exceeded"
DOCUMENTED = [
    ("POST /v1/api/run", "rate_limited", "token_budget", "token_budget"),
    ("GET /v1/api/workflows", "rate_limited", "token_budget", "token_budget"),
    ("HEAD /v1/api/workflows", "", "token_budget", "token_budget"),
    ("POST /v1/webhooks/abc", "rate_limited", "webhook", "webhook"),
    ("POST /v1/app/poster/run", EXCEEDED, "app_daily_runs", "app_daily_runs"),
    ("POST /v1/download-video", "too_many_downloads", "video_imports", "video_imports"),
    ("POST /v1/video-overlay", EXCEEDED, "route_limit", "video_overlay"),
    ("POST /v1/freecut-export", EXCEEDED, "route_limit", "freecut_export"),
    ("POST /v1/characters/1/train", EXCEEDED, "route_limit", "character_training"),
    ("POST /v1/oauth/register", EXCEEDED, "route_limit", "oauth_registration"),
    ("POST /v1/orgs", EXCEEDED, "route_limit", "new_organizations"),
    ("POST /v1/workspaces/join", EXCEEDED, "route_limit", "workspace_joins"),
    ("POST /v1/workflows/1/collaborators", EXCEEDED, "route_limit", "collaborators"),
    ("GET /v1/orgs/1/usage", EXCEEDED, "route_limit", "usage_exports"),
    ("GET /v1/workspaces/1/usage", EXCEEDED, "route_limit", "usage_exports"),
    ("POST /v1/orgs/1/invitations", "bulk_invite_cap_exceeded", "invite_cap", "invite_cap"),
    ("GET /v1/invitations/by-token/abc", EXCEEDED, "route_limit", "public_lookups"),
]
UNDOCUMENTED = [
    ("GET /v1/shots/1", EXCEEDED, "route_limit", "shots_id"),
    ("HEAD /v1/shots/1", "", "route_limit", "shots_id"),
    ("GET /v1/sso/okta", EXCEEDED, "route_limit", "sso_provider"),
    ("POST /v1/gallery/report", "rate_limited", "route_limit", "gallery_report"),
    ("POST /v1/lip-sync", EXCEEDED, "route_limit", "lip_sync"),
    ("POST /v1/lip-sync", "lip_sync_audio_busy", "route_limit", "lip_sync_audio_busy"),
    ("POST /v1/something-new", "input_busy", "route_limit", "input_busy"),
    ("POST /v1/something-new", "new_code", "unknown", "unknown"),
    ("POST /v1/something-new", EXCEEDED, "route_limit", "route_limit"),
    ("POST /v1/api/run", EXCEEDED, "route_limit", "route_limit"),
    ("POST /v1/orgs/1/invitations", EXCEEDED, "route_limit", "route_limit"),
    ("POST /v1/api/run", "", "unknown", "unknown"),
]


@pytest.mark.parametrize(("request_line", "code", "cause", "key"), DOCUMENTED + UNDOCUMENTED)
def test_classify_response_distinguishes_429s_by_route_and_code(request_line, code, cause, key):
    method, path = request_line.split()
    route = match_route(path).template
    actual = classify_response(method=method, route=route, status=429, code=code, has_token=True)
    assert (actual, get_limit_definition(actual, route, code).key) == (cause, key)


def test_documented_cases_cover_every_limit():
    assert {key for *_, key in DOCUMENTED} == {limit.key for limit in PUBLISHED_LIMITS}


@pytest.mark.parametrize(
    ("status", "code", "has_token", "cause"),
    [
        (503, "rate_limit_unavailable", True, FailureCause.LIMITER_DOWN),
        (503, "", True, FailureCause.UPSTREAM_ERROR),
        (401, "unauthorized", True, FailureCause.INVALID_TOKEN),
        (401, "unauthorized", False, None),
        (202, "", True, None),
    ],
)
def test_classify_response_returns_only_known_causes_for_other_statuses(
    status, code, has_token, cause
):
    actual = classify_response(
        method="GET", route="/v1/me", status=status, code=code, has_token=has_token
    )
    assert actual is cause


def test_only_token_budget_remedy_suggests_raise():
    keys = [row.key for row in (*LIMITS, *OTHER_CAUSES) if "raise" in row.remedy.lower()]
    assert keys == ["token_budget"]


def test_cause_labels_are_unique():
    assert len({cause.label for cause in FailureCause}) == len(FailureCause)


def test_size_limits_use_known_routes():
    assert {route.split()[1] for size in SIZE_LIMITS for route in size.routes} <= KNOWN_ROUTES


@pytest.mark.parametrize("status", [200, 401, 429, 500, 503])
def test_is_limit_is_true_only_for_status_429(status):
    for limit in (*LIMITS, *OTHER_CAUSES):
        for method, route in limit.routes or [("GET", "/v1/me")]:
            for code in (*limit.codes, ""):
                cause = classify_response(
                    method=method, route=route, status=status, code=code, has_token=True
                )
                assert (cause in LIMIT_CAUSES) == (status == 429)
                assert cause is None or get_limit_definition(cause, route).is_limit == (
                    status == 429
                )


def test_limits_have_unique_keys_and_known_routes():
    keys = [limit.key for limit in (*LIMITS, *OTHER_CAUSES)]
    assert len(set(keys)) == len(keys)
    assert {route for limit in LIMITS for _, route in limit.routes} <= KNOWN_ROUTES


def test_metric_keys_are_the_released_labels():
    assert len(METRIC_LIMIT_KEYS) == 16
    assert {limit.metric_key for limit in LIMITS} | {"unknown"} == set(METRIC_LIMIT_KEYS)
    for route in ("/v1/shots/:id", "/v1/sso/:provider"):
        assert get_limit_definition("route_limit", route).metric_key == "public_lookups"


def test_figures_follow_current_server():
    oauth = get_limit_definition("route_limit", "/v1/oauth/register")
    shots = get_limit_definition("route_limit", "/v1/shots/:id")
    assert (oauth.size, oauth.scope) == ("60/min", "Per IP address")
    assert (shots.size, shots.scope) == ("60/min", "Per user")
    [model_costs] = [size for size in SIZE_LIMITS if "POST /v1/credits/model-costs" in size.routes]
    assert model_costs.maximum == 5000


@pytest.mark.parametrize(
    ("route", "status", "cause"),
    [("/v1/me", 502, "edge_error"), ("/v1/oauth/token", 429, "unknown")],
)
def test_classify_response_does_not_attribute_html_to_nodaro(route, status, cause):
    actual = classify_response(
        method="POST", route=route, status=status, code="", has_token=True, is_json=False
    )
    assert actual == cause
