"""Access rules of every route and method, for anonymous, support and admin users."""

import re
import uuid
from dataclasses import dataclass

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver, reverse

from dashboard.tokens.models import Token
from tests.fixtures.users import create_signed_in_client

METHODS = ["GET", "HEAD", "OPTIONS", "PUT", "PATCH", "DELETE", "POST"]
# Valid form data, so that a missing access check would result in a change.
ADMIN_FORM_DATA = {
    "name": "renamed",
    "limit": 60,
    "rate_limit": 60,
    "expected_value": 30,
    "expected_token_id": 30,
    "seconds": 50,
    "role": "admin",
}


@dataclass(frozen=True)
class AccessRoute:
    template: str
    rule: str | None

    def build_path(self, token):
        sample_values = {"int": token.pk, "uuid": uuid.UUID(int=1)}
        return re.sub(
            r"<(?:(\w+):)?\w+>",
            lambda match: str(sample_values.get(match[1], token.pk)),
            self.template,
        )


def iter_routes(resolver, prefix="/"):
    for pattern in resolver.url_patterns:
        if isinstance(pattern, URLResolver):
            yield from iter_routes(pattern, prefix + str(pattern.pattern))
        else:
            yield AccessRoute(
                prefix + str(pattern.pattern), getattr(pattern.callback, "access_rule", None)
            )


@pytest.fixture
def request_all_routes(token, readiness_monitor):
    """Return a generator function that yields (rule, request line, response) for each route."""
    readiness_monitor.check_readiness()

    def iter_responses(user):
        client = create_signed_in_client(user) if user else Client()
        # Sign-out goes last, because it ends the session.
        routes = sorted(iter_routes(get_resolver()), key=lambda route: "logout" in route.template)
        for route in routes:
            path = route.build_path(token)
            for method in METHODS:
                response = (
                    client.post(path, ADMIN_FORM_DATA)
                    if method == "POST"
                    else client.generic(method, path)
                )
                yield route.rule, f"{method} {path}", response

    return iter_responses


def is_sign_in_redirect(response):
    return response.headers.get("Location", "").startswith(reverse("account_login"))


def test_every_route_declares_access_rule():
    routes = list(iter_routes(get_resolver()))

    assert {route.rule for route in routes} >= {"public", "staff", "admin"}
    assert [route.template for route in routes if route.rule is None] == []


def test_anonymous_user_is_redirected_from_non_public_routes(request_all_routes, connected, token):
    connected.calls.clear()

    for rule, request_line, response in request_all_routes(None):
        assert token.name.encode() not in response.getvalue(), request_line
        if rule != "public":
            assert is_sign_in_redirect(response) or response.status_code == 405, request_line

    assert connected.calls == []


def test_support_cannot_read_secrets_or_make_changes(
    request_all_routes, connected, token, admin, support
):
    tokens_before = list(Token.objects.values())
    connected.calls.clear()

    for rule, request_line, response in request_all_routes(support):
        assert token.remote.secret.encode() not in response.getvalue(), request_line
        assert response.status_code < 500, request_line
        if rule == "admin":
            assert response.status_code in {403, 405}, request_line
        elif rule == "staff" and request_line.startswith("GET"):
            assert response.status_code != 403, request_line
            assert not is_sign_in_redirect(response), request_line

    assert connected.calls == []
    assert list(Token.objects.values()) == tokens_before
    support.refresh_from_db()
    assert not support.is_admin


def test_admin_is_never_denied_and_only_post_mutates_nodaro(request_all_routes, connected, admin):
    connected.calls.clear()
    mutating_requests = []

    for rule, request_line, response in request_all_routes(admin):
        assert response.status_code < 500, request_line
        if rule != "public":
            assert response.status_code != 403, request_line
            assert not is_sign_in_redirect(response), request_line
        mutating_requests += [request_line for call in connected.calls if call.method != "GET"]
        connected.calls.clear()

    assert {request_line.split()[0] for request_line in mutating_requests} == {"POST"}


def test_anonymous_htmx_request_redirects_to_sign_in_with_current_url(client, database):
    htmx_headers = {
        "HX-Request": "true",
        "HX-Current-URL": "https://example.com/audit/?person=a%40b#top",
    }

    response = client.get(reverse("confirm"), headers=htmx_headers)

    assert response.content == b""
    assert response["HX-Redirect"] == "/auth/login/?next=/audit/%3Fperson%3Da%2540b%23top"


def test_anonymous_post_redirects_to_sign_in_with_referer(client, database):
    response = client.post(
        reverse("users:two_factor_policy"), headers={"Referer": "http://testserver/people/"}
    )

    assert response["Location"] == "/auth/login/?next=/people/"


@pytest.mark.parametrize("path", ["/auth/signup/", "/auth/password/reset/", "/auth/email/"])
def test_sign_up_and_email_routes_return_404(client, database, path):
    assert client.get(path).status_code == 404
