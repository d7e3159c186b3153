"""Supabase Auth calls: sign in to Nodaro, refresh the login and sign out."""

import base64
import hashlib
from urllib.parse import urlencode

import msgspec

from dashboard.nodaro.errors import (
    LoginExpiredError,
    NodaroError,
    NodaroHttpError,
    SignInUnavailableError,
)
from dashboard.nodaro.instance import NodaroInstance
from dashboard.nodaro.transport import decode_response, send_http_request


class NodaroAccount(msgspec.Struct, frozen=True):
    id: str
    email: str


class NodaroLogin(msgspec.Struct, frozen=True):
    access_token: str
    refresh_token: str
    expires_in: int
    account: NodaroAccount = msgspec.field(name="user")

    def __repr__(self) -> str:
        return f"NodaroLogin(account={self.account!r})"


class SignInMethods(msgspec.Struct, frozen=True):
    """The sign-in methods that an instance has enabled."""

    password: bool = msgspec.field(name="email", default=False)
    google: bool = False


class _AuthSettings(msgspec.Struct):
    external: SignInMethods


def fetch_methods(instance: NodaroInstance) -> SignInMethods:
    response = send_http_request(
        "GET", _build_url(instance, "settings"), anon_key=instance.anon_key
    )
    return decode_response(response, _AuthSettings).external


def sign_in_with_password(instance: NodaroInstance, *, email: str, password: str) -> NodaroLogin:
    return _request_grant(instance, "password", email=email, password=password)


def build_google_url(instance: NodaroInstance, *, redirect_to: str, verifier: str) -> str:
    """Return the URL that starts Google sign-in. Only `verifier` can redeem the resulting code."""
    digest = hashlib.sha256(verifier.encode()).digest()
    query = {
        "provider": "google",
        "redirect_to": redirect_to,
        "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
        "code_challenge_method": "s256",
    }
    return f"{_build_url(instance, 'authorize')}?{urlencode(query)}"


def sign_in_with_code(instance: NodaroInstance, *, code: str, verifier: str) -> NodaroLogin:
    return _request_grant(instance, "pkce", auth_code=code, code_verifier=verifier)


def refresh_login(instance: NodaroInstance, refresh_token: str) -> NodaroLogin:
    """Exchange `refresh_token` for a new login. Any error but `LoginExpiredError` is retryable."""
    try:
        return _request_grant(instance, "refresh_token", refresh_token=refresh_token)
    except NodaroError as error:
        if isinstance(error, NodaroHttpError) and error.status == 400:
            raise LoginExpiredError from error
        raise SignInUnavailableError from error


def sign_out(instance: NodaroInstance, access_token: str) -> None:
    """Revoke only this login. Without `scope=local`, Supabase revokes all the account's logins."""
    url = _build_url(instance, "logout")
    send_http_request(
        "POST", url, query={"scope": "local"}, bearer=access_token, anon_key=instance.anon_key
    )


def _request_grant(instance: NodaroInstance, grant_type: str, **body: str) -> NodaroLogin:
    query = {"grant_type": grant_type}
    url = _build_url(instance, "token")
    return decode_response(
        send_http_request("POST", url, query=query, body=body, anon_key=instance.anon_key),
        NodaroLogin,
    )


def _build_url(instance: NodaroInstance, endpoint: str) -> str:
    return f"{instance.supabase_url}/auth/v1/{endpoint}"
