"""The three kinds of Nodaro sign-in credentials: password, login cookie and Google."""

import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from django.utils.crypto import constant_time_compare

from dashboard.account.addresses import clean_pasted_text, reject_api_token
from dashboard.account.cookie import parse_refresh_token
from dashboard.account.errors import (
    CookieExpiredError,
    OAuthCodeMissingError,
    OAuthProviderError,
    OAuthRedirectNotAllowedError,
    OAuthStateMismatchError,
    OAuthStateMissingError,
    PasswordSignInDisabledError,
    sanitize_remote_text,
)
from dashboard.nodaro import auth
from dashboard.nodaro.errors import LoginExpiredError
from dashboard.nodaro.instance import NodaroInstance

# Supabase always allows a redirect to 127.0.0.1. Nothing listens on this port, so the page fails
# to load and the user can copy the authorization code from the address bar.
FALLBACK_REDIRECT_URL = "http://127.0.0.1:48213/tokendeck"


@dataclass(frozen=True, repr=False)
class PasswordCredentials:
    email: str
    password: str

    def sign_in(self, instance: NodaroInstance) -> auth.NodaroLogin:
        reject_api_token(f"{self.email} {self.password}")
        if not auth.fetch_methods(instance).password:
            raise PasswordSignInDisabledError
        return auth.sign_in_with_password(
            instance, email=clean_pasted_text(self.email), password=self.password
        )


@dataclass(frozen=True, repr=False)
class CookieCredentials:
    text: str

    def sign_in(self, instance: NodaroInstance) -> auth.NodaroLogin:
        try:
            return auth.refresh_login(instance, parse_refresh_token(self.text))
        except LoginExpiredError as error:
            raise CookieExpiredError from error


@dataclass(frozen=True, repr=False)
class GoogleAuthRequest:
    """The secrets that bind Google's callback to the browser or terminal that started sign-in."""

    state: str = field(default_factory=secrets.token_urlsafe)
    verifier: str = field(default_factory=secrets.token_urlsafe)

    def build_url(self, instance: NodaroInstance, *, return_to: str | None = None) -> str:
        # Supabase drops our `state` parameter, but preserves the redirect URL's query string.
        redirect_to = f"{return_to or FALLBACK_REDIRECT_URL}?state={self.state}"
        return auth.build_google_url(instance, redirect_to=redirect_to, verifier=self.verifier)


@dataclass(frozen=True, repr=False)
class GoogleCredentials:
    auth_request: GoogleAuthRequest
    callback_url: str

    def sign_in(self, instance: NodaroInstance) -> auth.NodaroLogin:
        return auth.sign_in_with_code(
            instance, code=self._parse_code(), verifier=self.auth_request.verifier
        )

    def _parse_code(self) -> str:
        reject_api_token(self.callback_url)
        # Supabase puts an error in the query, the fragment or both.
        query = (
            "".join(clean_pasted_text(self.callback_url).split())
            .partition("?")[2]
            .replace("#", "&")
        )
        params = dict(parse_qsl(query))
        if "state" not in params and "code" in params:
            raise OAuthRedirectNotAllowedError
        if "state" not in params:
            raise OAuthStateMissingError
        if not constant_time_compare(params["state"], self.auth_request.state):
            raise OAuthStateMismatchError
        if reason := params.get("error_description") or params.get("error"):
            raise OAuthProviderError(reason=sanitize_remote_text(reason))
        if "code" not in params:
            raise OAuthCodeMissingError
        return params["code"]


type SignInCredentials = PasswordCredentials | CookieCredentials | GoogleCredentials
