"""Resetting allauth's throttles on failed sign-in attempts."""

from allauth.core.internal import ratelimit
from django.http import HttpRequest

from dashboard.users.models import User


def clear_sign_in_throttles(request: HttpRequest, user: User) -> None:
    """Clear the password and code failures of `user`. Those of the IP address cover other users."""
    for key in (f"login:{user.email.lower()}", f"mfa-auth-user-{user.pk}"):
        ratelimit.clear(request, app="allauth.account", action="login_failed", per="key", key=key)
