import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.nodaro.routes import (
    KNOWN_ROUTES,
    list_stored_templates,
    match_route,
    normalize_route,
    requires_token,
)

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
SEGMENTS = sorted({segment for route in KNOWN_ROUTES for segment in route.split("/")})


def test_known_route_matches_own_template():
    for route in KNOWN_ROUTES:
        path = route.replace(":", "some-")
        assert route in {match_route(path, method).template for method in METHODS}


@pytest.mark.parametrize(
    ("path", "template", "masked"),
    [
        ("/v1/webhooks/s3cret", "/v1/webhooks/:token", ("s3cret",)),
        ("/v1/webhooks/s%33cret", "/v1/webhooks/:token", ("s3cret",)),
        ("/v1/jobs/status", "/v1/jobs/status", ()),
        ("/v1/jobs/7/new/s3cret", "/v1/jobs/:id/*", ("7", "new", "s3cret")),
        ("/v1/new-route/s3cret", "/v1/*", ("new-route", "s3cret")),
        ("/v1/jobs/", "/v1/jobs/*", ("",)),
        ("/s3cret", "/*", ("s3cret",)),
    ],
)
def test_match_route_masks_non_literal_segments(path, template, masked):
    assert match_route(path) == (template, masked)


@settings(derandomize=True)
@given(st.lists(st.sampled_from(SEGMENTS) | st.text(), max_size=8))
def test_match_route_returns_known_prefix_for_any_path(segments):
    template = match_route("/".join(["/v1", *segments])).template
    assert any(f"{route}/".startswith(template.removesuffix("/*") + "/") for route in KNOWN_ROUTES)


def test_requires_token_only_on_protected_route():
    assert requires_token("GET", "/v1/me")
    assert not requires_token("OPTIONS", "/v1/me")
    assert not requires_token("GET", "/v1/version")
    assert not requires_token("GET", "/v1/*")


@pytest.mark.parametrize(
    ("method", "path", "template", "masked"),
    [
        ("GET", "/v1/templates/a", "/v1/templates/:slug", ("a",)),
        ("HEAD", "/v1/templates/a", "/v1/templates/:slug", ("a",)),
        ("DELETE", "/v1/templates/a", "/v1/templates/:templateId", ("a",)),
        ("POST", "/v1/jobs/a/cancel", "/v1/jobs/:jobId/cancel", ("a",)),
        ("GET", "/v1/jobs/a/status", "/v1/jobs/:id/status", ("a",)),
        ("POST", "/v1/workspaces/join", "/v1/workspaces/join", ()),
        ("GET", "/v1/workspaces/join", "/v1/workspaces/:id", ("join",)),
        ("GET", "/v1/jobs/status/status", "/v1/jobs/:id/status", ("status",)),
        ("POST", "/v1/invitations/by-token/accept", "/v1/invitations/:token/accept", ("by-token",)),
        ("GET", "/v1/invitations/by-token/accept", "/v1/invitations/by-token/:token", ("accept",)),
        ("OPTIONS", "/v1/webhooks/a", "/v1/webhooks/:token", ("a",)),
        ("GET", "/v1/api/run", "/v1/api/run", ()),
        ("GET", "/v1/site-assets/a/b", "/v1/site-assets/*", ("a", "b")),
    ],
)
def test_match_route_selects_by_method_and_backtracks(method, path, template, masked):
    assert match_route(path, method) == (template, masked)


@settings(derandomize=True)
@given(st.sampled_from(sorted(KNOWN_ROUTES)), st.sampled_from(METHODS), st.integers(1, 8))
def test_match_route_masks_secret_at_any_index(route, method, index):
    segments = route.split("/")
    segments.insert(index, "s3cret")
    match = match_route("/".join(segments), method)
    assert "s3cret" not in match.template
    assert "s3cret" in match.masked


def test_requires_token_depends_on_method():
    assert requires_token("DELETE", "/v1/shots/:id")
    assert not requires_token("GET", "/v1/shots/:id")
    assert not requires_token("HEAD", "/v1/shots/:id")
    assert not requires_token("PUT", "/v1/shots/:id")


@pytest.mark.parametrize(
    "template",
    [
        "/v1/api/status/:id",
        "/v1/api/result/:id",
        "/v1/executions/:id",
        "/v1/jobs/:id/cancel",
        "/v1/projects/:id/workflows",
        "/v1/projects/:id/workflows/*",
        "/v1/telegram/webhook/:token",
        "/v1/invitations/:token",
        "/v1/invitations/by-token",
        "/v1/*",
    ],
)
def test_released_template_is_found_by_its_own_name(template):
    assert template in list_stored_templates(normalize_route(template))


def test_released_template_still_requires_token():
    assert requires_token("GET", "/v1/api/status/:id")
