"""Signal receivers that audit Django's and allauth's authentication events."""

from typing import Any

from allauth.account import signals as account
from allauth.mfa import signals as mfa
from allauth.mfa.models import Authenticator
from django.contrib.auth import signals as auth
from django.dispatch import receiver
from django.http import HttpRequest

from dashboard.core.errors import TokendeckError
from dashboard.users import reauthentication
from dashboard.users.audit_actions import UserAction, record_user_action
from dashboard.users.errors import IncorrectPasswordError, IncorrectTwoFactorCodeError
from dashboard.users.models import SignInLink, User


@receiver(auth.user_logged_in)
def record_authentication_time(request: HttpRequest, **kwargs: Any) -> None:
    reauthentication.set_authenticated_at(request)


@receiver(account.user_logged_in)
def audit_sign_in(request: HttpRequest, user: User, **kwargs: Any) -> None:
    # The single sign-on provider may have reused an older session without prompting.
    if "authenticated_at" in kwargs:
        reauthentication.set_authenticated_at(request, kwargs["authenticated_at"])
    SignInLink.objects.filter(user=user).delete()
    record_user_action(user, UserAction.SIGN_IN, new=request.META["REMOTE_ADDR"])


@receiver(auth.user_login_failed)
def audit_incorrect_password(
    request: HttpRequest, credentials: dict[str, str], **kwargs: Any
) -> None:
    # Unknown emails are not recorded: the value could be a password, and could flood the log.
    if user := User.objects.filter(email=credentials.get("email")).first():
        _record_sign_in_failure(request, user, IncorrectPasswordError())


@receiver(mfa.authentication_failed)
def audit_incorrect_code(request: HttpRequest, user: User, **kwargs: Any) -> None:
    _record_sign_in_failure(request, user, IncorrectTwoFactorCodeError())


@receiver(mfa.authenticator_added)
def audit_two_factor_enabled(user: User, authenticator: Authenticator, **kwargs: Any) -> None:
    if authenticator.type == Authenticator.Type.TOTP:
        record_user_action(user, UserAction.ENABLE_TWO_FACTOR)


@receiver(mfa.authenticator_removed)
def audit_two_factor_disabled(user: User, authenticator: Authenticator, **kwargs: Any) -> None:
    if authenticator.type == Authenticator.Type.TOTP:
        record_user_action(user, UserAction.DISABLE_TWO_FACTOR)


@receiver(mfa.authenticator_reset)
def audit_recovery_codes_regenerated(user: User, **kwargs: Any) -> None:
    record_user_action(user, UserAction.REGENERATE_RECOVERY_CODES)


@receiver(mfa.authenticator_used)
def audit_recovery_code_used(user: User, authenticator: Authenticator, **kwargs: Any) -> None:
    if authenticator.type == Authenticator.Type.RECOVERY_CODES:
        record_user_action(user, UserAction.USE_RECOVERY_CODE)


def _record_sign_in_failure(request: HttpRequest, user: User, failure: TokendeckError) -> None:
    record_user_action(user, UserAction.SIGN_IN, new=request.META["REMOTE_ADDR"], failure=failure)
