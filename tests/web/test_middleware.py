from io import BytesIO

import pytest
from django.test import Client

pytestmark = pytest.mark.usefixtures("database")


def test_disallowed_host_page_names_public_url_setting(client):
    response = client.get("/auth/login/", headers={"Host": "tokendeck.example.com"})

    assert response.status_code == 400
    assert "TOKENDECK_PUBLIC_URL" in response.text
    assert "default-src 'self'" in response["Content-Security-Policy"]


def test_cross_origin_post_page_names_public_url_setting():
    client = Client(enforce_csrf_checks=True)

    response = client.post("/auth/login/", headers={"Origin": "https://tokendeck.example.com"})

    assert response.status_code == 403
    assert "TOKENDECK_PUBLIC_URL" in response.text
    assert "Reload the page" in client.post("/auth/login/").text


def test_file_upload_returns_400(client):
    assert client.post("/auth/login/", {"file": BytesIO(b"anything")}).status_code == 400


def test_health_check_accepts_any_host(client):
    assert client.get("/healthz", headers={"Host": "192.0.2.7:8000"}).status_code == 200


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "tokendeck:8000", "upstream_name"])
def test_redirect_uri_uses_public_url_regardless_of_host_header(
    client, settings, oidc_provider, host
):
    settings.PUBLIC_URL = "https://localhost:8443"

    authorization_url = client.get("/auth/sso/", headers={"Host": host})["Location"]

    assert "https%3A%2F%2Flocalhost%3A8443%2Fauth%2Fsso%2Fcallback%2F" in authorization_url


@pytest.mark.parametrize("path", ["/people/", "/welcome/", "/no-such-page/"])
def test_responses_set_no_store_and_strict_csp(client_as_admin, path):
    response = client_as_admin.get(path)

    assert response["Cache-Control"] == "no-store"
    policy = response["Content-Security-Policy"]
    assert {"default-src 'self'", "form-action 'self'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
