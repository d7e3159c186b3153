"""Single sign-on through one OpenID Connect provider, for existing users only."""

import logging
import time
from typing import Any, NoReturn

from allauth.account.utils import get_next_redirect_url, perform_login
from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter, get_adapter
from allauth.socialaccount.models import SocialApp, SocialLogin
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.conf import settings
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET
from requests import RequestException

from dashboard.core.errors import TokendeckError
from dashboard.users import reauthentication, two_factor
from dashboard.users.models import User
from dashboard.web.access import AuthenticatedRequest, allow_anonymous, require_sign_in
from dashboard.web.users import errors

logger = logging.getLogger(__name__)

PROVIDER_ID = "sso"
REAUTHENTICATION_PROCESS = "confirm"


@allow_anonymous
@require_GET
def start_sign_in(request: HttpRequest) -> HttpResponse:
    # Sending `max_age` obliges the provider to include `auth_time` in the ID token.
    return _redirect_to_provider(request, "login", max_age=settings.SESSION_COOKIE_AGE)


@require_sign_in
@require_GET
def start_reauthentication(request: AuthenticatedRequest) -> HttpResponse:
    """Force a new sign-in at the provider. It runs in a new tab to preserve the pending form."""
    return _redirect_to_provider(request, REAUTHENTICATION_PROCESS, max_age=0, prompt="login")


@allow_anonymous
@require_GET
def handle_callback(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        response: HttpResponse = oidc.callback(request, provider_id)
    except TokendeckError as error:
        return _redirect_with_error(request, error)
    except (RequestException, KeyError) as error:
        return _handle_provider_failure(request, error)
    return response


class SingleSignOnAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    """An adapter that completes the sign-in itself, so that allauth never creates a user."""

    def list_apps(self, *args: Any, **kwargs: Any) -> list[SocialApp]:
        provider = SocialApp(
            provider="openid_connect",
            provider_id=PROVIDER_ID,
            client_id=settings.OIDC_CLIENT_ID,
            secret=settings.OIDC_CLIENT_SECRET,
            settings={"server_url": settings.OIDC_ISSUER, "oauth_pkce_enabled": True},
        )
        return [provider] if settings.OIDC_ISSUER else []

    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> NoReturn:
        user = _get_existing_user(sociallogin)
        claims = sociallogin.account.extra_data.get("id_token", {})
        authenticated_at = min(claims.get("auth_time", time.time()), time.time())
        if sociallogin.state["process"] == REAUTHENTICATION_PROCESS:
            raise ImmediateHttpResponse(_complete_reauthentication(request, user, authenticated_at))
        raise ImmediateHttpResponse(
            perform_login(
                request,
                user,
                redirect_url=sociallogin.get_redirect_url(request),
                signal_kwargs={}
                if two_factor.is_enabled(user)
                else {"authenticated_at": authenticated_at},
            )
        )

    def on_authentication_error(self, request: HttpRequest, *args: Any, **kwargs: Any) -> NoReturn:
        if error := kwargs.get("exception"):
            logger.warning("Single sign-on failed; check the TOKENDECK_OIDC settings: %s", error)
        raise errors.SSOFailedError


def _get_existing_user(sociallogin: SocialLogin) -> User:
    if not any(address.verified for address in sociallogin.email_addresses):
        raise errors.SSOEmailUnverifiedError
    # Use the raw claim, because lowercasing maps some non-ASCII homoglyphs to ASCII letters.
    email = sociallogin.account.get_provider_account().get_user_data()["email"]
    if email.isascii() and (user := User.objects.filter(email=email.lower()).first()):
        return user
    raise errors.SSOUserNotFoundError(email=email)


def _complete_reauthentication(
    request: HttpRequest, user: User, authenticated_at: float
) -> HttpResponse:
    if user != request.user:
        raise errors.SSOUserMismatchError
    if two_factor.is_enabled(user):
        raise errors.SSOTwoFactorRequiredError
    reauthentication.set_authenticated_at(request, authenticated_at)
    if not reauthentication.is_recently_authenticated(request):
        raise errors.SSOStaleAuthenticationError
    return render(request, "users/reauthentication_done.html")


def _redirect_to_provider(
    request: HttpRequest, process: str, **auth_params: str | int
) -> HttpResponse:
    if not settings.OIDC_ISSUER:
        raise Http404
    provider = get_adapter().get_provider(request, PROVIDER_ID)
    next_url = get_next_redirect_url(request)
    try:
        response: HttpResponse = provider.redirect(
            request, process, next_url, auth_params=auth_params
        )
    except TokendeckError:  # Raised and already logged by `on_authentication_error`.
        return _redirect_with_error(request, errors.SSOProviderUnavailableError())
    except KeyError as error:
        return _handle_provider_failure(request, error)
    return response


def _handle_provider_failure(request: HttpRequest, error: Exception) -> HttpResponse:
    logger.warning("TOKENDECK_OIDC_ISSUER does not respond as an OpenID provider: %r", error)
    return _redirect_with_error(request, errors.SSOProviderUnavailableError())


def _redirect_with_error(request: HttpRequest, error: TokendeckError) -> HttpResponse:
    messages.error(request, str(error))
    return redirect("users:me" if request.user.is_authenticated else "account_login")
