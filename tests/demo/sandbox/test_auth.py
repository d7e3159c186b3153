import base64
import hashlib
import json

import pytest
from yarl import URL

AUTH_PATH = "/supabase/auth/v1"
VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode()[:-1]


@pytest.fixture
def request_grant(call_sandbox):
    return lambda grant_type, **body: call_sandbox(
        "POST", f"{AUTH_PATH}/token", body, grant_type=grant_type
    ).json()


@pytest.fixture
def sign_in(sandbox, request_grant):
    return lambda: request_grant("password", email=sandbox.email, password=sandbox.password)


@pytest.fixture
def refresh_login(request_grant):
    return lambda login: request_grant("refresh_token", refresh_token=login["refresh_token"])


@pytest.fixture
def follow_authorization(sandbox, follow_google_sign_in):
    def follow_redirects(redirect_to="http://127.0.0.1:9/back?client_param=1", **choice):
        url = URL(f"{sandbox.url}{AUTH_PATH}/authorize").with_query(
            provider="google",
            redirect_to=redirect_to,
            code_challenge=CHALLENGE,
            code_challenge_method="s256",
            state="client-state",
        )
        return URL(follow_google_sign_in(str(url), **choice))

    return follow_redirects


def build_headers(sandbox, login):
    return {"Authorization": f"Bearer {login['access_token']}", "apikey": sandbox.anon_key}


def test_config_js_returns_supabase_settings_and_other_paths_return_html(sandbox, call_sandbox):
    runtime = json.loads(call_sandbox("GET", "/config.js").text.partition("=")[2].strip(" ;\n"))

    assert runtime == {"supabaseUrl": sandbox.supabase_url, "supabaseAnonKey": sandbox.anon_key}
    assert call_sandbox("GET", "/pricing").headers["Content-Type"].startswith("text/html")
    sandbox.is_old_version = True
    assert call_sandbox("GET", "/health").headers["Content-Type"].startswith("text/html")
    assert call_sandbox("GET", f"{AUTH_PATH}/settings", headers={}).status_code == 401


def test_password_grant_requires_valid_password_and_enabled_provider(
    sandbox, request_grant, sign_in
):
    assert sign_in()["user"]["id"] == sandbox.user.id
    assert (
        request_grant("password", email=sandbox.email, password="x")["error_code"]
        == "invalid_credentials"
    )
    sandbox.password_sign_in = False
    assert sign_in()["error_code"] == "email_provider_disabled"


def test_refresh_with_previous_token_returns_current_token(sign_in, refresh_login):
    first = sign_in()
    second = refresh_login(first)

    assert (
        first["refresh_token"] != second["refresh_token"] == refresh_login(first)["refresh_token"]
    )


def test_refresh_with_older_token_ends_login(sign_in, refresh_login):
    first = sign_in()
    third = refresh_login(refresh_login(first))

    assert refresh_login(first)["error_code"] == "refresh_token_already_used"
    assert refresh_login(third)["code"] == 400


@pytest.mark.parametrize(
    ("scope", "is_other_login_valid"), [({"scope": "local"}, True), ({}, False)]
)
def test_logout_keeps_other_logins_only_with_local_scope(
    sandbox, call_sandbox, sign_in, refresh_login, scope, is_other_login_valid
):
    current_login, other_login = sign_in(), sign_in()

    call_sandbox(
        "POST", f"{AUTH_PATH}/logout", headers=build_headers(sandbox, current_login), **scope
    )

    assert refresh_login(current_login)["error_code"] == "refresh_token_not_found"
    assert ("access_token" in refresh_login(other_login)) == is_other_login_valid


def test_verified_jwt_is_cached_for_five_minutes_after_logout(
    sandbox, clock, call_sandbox, sign_in
):
    login = build_headers(sandbox, sign_in())
    call_sandbox("GET", "/v1/me", headers=login)
    call_sandbox("POST", f"{AUTH_PATH}/logout", headers=login)

    clock.now += 299
    assert call_sandbox("GET", "/v1/me", headers=login).status_code == 200
    clock.now += 1
    assert call_sandbox("GET", "/v1/me", headers=login).status_code == 401


def test_jwt_expires_after_one_hour(clock, call_sandbox):
    clock.now += 3600

    assert call_sandbox("GET", "/v1/me").status_code == 401


def test_pkce_code_is_single_use_and_requires_verifier(
    sandbox, follow_authorization, request_grant
):
    query = follow_authorization().query
    code = query["code"]

    assert set(query) == {"client_param", "code"}
    assert (
        request_grant("pkce", auth_code=code, code_verifier="x")["error_code"]
        == "bad_code_verifier"
    )
    assert (
        request_grant("pkce", auth_code=code, code_verifier=VERIFIER)["user"]["email"]
        == sandbox.email
    )
    assert request_grant("pkce", auth_code=code, code_verifier=VERIFIER)["code"] == 404


def test_pkce_code_expires_after_five_minutes(clock, follow_authorization, request_grant):
    code = follow_authorization().query["code"]
    clock.now += 301

    assert request_grant("pkce", auth_code=code, code_verifier=VERIFIER)["code"] == 422


def test_cancelled_google_sign_in_returns_access_denied(follow_authorization):
    assert follow_authorization(link="Cancel").query["error"] == "access_denied"


def test_disallowed_redirect_falls_back_to_site_url(sandbox, follow_authorization):
    assert follow_authorization("http://localhost:9/back").origin() == URL(sandbox.url)


def test_long_login_cookie_is_split_into_chunks(sandbox, refresh_login):
    cookies = sandbox.logins.create_cookies(sandbox.user, chunk_size=500)
    encoded = "".join(cookies.values()).removeprefix("base64-")

    assert list(cookies) == ["sb-sandbox-auth-token.0", "sb-sandbox-auth-token.1"]
    assert "access_token" in refresh_login(json.loads(base64.urlsafe_b64decode(encoded + "==")))
