import socket
import time

import pytest
import requests
from django.test import Client

from dashboard.audit.models import AuditEntry
from dashboard.users.models import Role, User
from dashboard.users.services import create_user, delete_user
from tests.fixtures.users import create_signed_in_client, is_signed_in
from tests.web.users.authenticator import enable_two_factor


def get_callback_url(client, path="/auth/sso/?next=/people/me/"):
    authorization_url = client.get(path)["Location"]
    return requests.get(authorization_url, allow_redirects=False, timeout=30).headers["Location"]


def complete_provider_flow(client, *path):
    return client.get(get_callback_url(client, *path), follow=True)


def is_recently_authenticated(client):
    return client.post("/people/two-step/", {"required": "no"}).status_code != 403


def test_sso_is_unavailable_until_configured(client, database):
    assert "single sign-on" not in client.get("/auth/login/").text
    assert client.get("/auth/sso/").status_code == 404


def test_sso_signs_in_existing_user_without_password(client, oidc_provider, actor):
    create_user(actor=actor, email="new@example.com", role=Role.SUPPORT)
    oidc_provider.claims["email"] = "New@Example.com"

    assert "You have no password" in complete_provider_flow(client).text
    assert AuditEntry.objects.filter(action="person.sign_in", actor_name="new@example.com").exists()


@pytest.mark.parametrize(
    ("claims", "expected_message"),
    [
        ({"email": "unknown@example.com"}, "unknown@example.com has not been added"),
        ({"email_verified": False}, "verified email"),
        ({"email_verified": None}, "verified email"),
        ({"email": None}, "verified email"),
        ({"aud": "another-app"}, "cancelled or failed"),
        ({"iss": "https://example.org"}, "cancelled or failed"),
        ({"exp": 1}, "cancelled or failed"),
    ],
)
def test_sso_rejects_invalid_claims_and_creates_no_user(
    client, oidc_provider, admin, claims, expected_message
):
    oidc_provider.claims |= claims

    assert expected_message in complete_provider_flow(client).text
    assert not is_signed_in(client)
    assert User.objects.count() == 1


def test_sso_rejects_homoglyph_email(client, oidc_provider, actor):
    create_user(actor=actor, email="keeper@example.com", role=Role.ADMIN)
    oidc_provider.claims["email"] = "\N{KELVIN SIGN}eeper@example.com"

    complete_provider_flow(client)

    assert not is_signed_in(client)


def test_sso_rejects_deleted_user(client, oidc_provider, actor, support):
    oidc_provider.claims["email"] = support.email
    complete_provider_flow(client)

    delete_user(actor=actor, user=support)

    assert "has not been added" in complete_provider_flow(client).text


def test_sso_rejects_callback_from_another_session(client, oidc_provider, admin):
    assert "cancelled or failed" in client.get(get_callback_url(Client()), follow=True).text
    assert not is_signed_in(client)


def test_sso_shows_error_when_provider_denies_access(client, oidc_provider, admin):
    oidc_provider.error = "access_denied"

    assert "cancelled" in complete_provider_flow(client).text


def test_sso_logs_setting_name_for_incorrect_client_secret(
    client, oidc_provider, admin, settings, caplog
):
    settings.OIDC_CLIENT_SECRET = "mistyped"

    assert "cancelled or failed" in complete_provider_flow(client).text
    assert "TOKENDECK_OIDC" in caplog.text
    assert "mistyped" not in caplog.text


def test_sso_reports_unreachable_provider(client, oidc_provider, admin, settings, caplog):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        settings.OIDC_ISSUER = f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}"

        assert "not responding" in client.get("/auth/sso/", follow=True).text
    assert caplog.text.count("TOKENDECK_OIDC") == 1


def test_sso_still_requires_two_factor_code(client, oidc_provider, client_as_admin):
    app = enable_two_factor(client_as_admin)

    complete_provider_flow(client)
    assert not is_signed_in(client)
    client.post("/auth/code/", {"code": app.generate_code()})

    assert is_signed_in(client)


@pytest.mark.parametrize(("age_seconds", "is_recent"), [(0, True), (3600, False)])
def test_sso_recency_follows_provider_auth_time(
    client, oidc_provider, admin, age_seconds, is_recent
):
    oidc_provider.signed_in_at = time.time() - age_seconds

    complete_provider_flow(client)

    assert is_signed_in(client)
    assert is_recently_authenticated(client) == is_recent


def test_sso_reauthentication_requires_fresh_sign_in_by_same_user(oidc_provider, admin, support):
    client = create_signed_in_client(admin, recent=False)
    oidc_provider.signed_in_at, oidc_provider.honors_prompt = time.time() - 3600, False
    assert "did not ask you" in complete_provider_flow(client, "/auth/sso/confirm/").text

    oidc_provider.honors_prompt, oidc_provider.claims["email"] = True, support.email
    assert "as a different user" in complete_provider_flow(client, "/auth/sso/confirm/").text
    assert not is_recently_authenticated(client)

    oidc_provider.claims["email"] = admin.email
    complete_provider_flow(client, "/auth/sso/confirm/")
    assert is_recently_authenticated(client)
