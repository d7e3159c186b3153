"""Single sign-on errors."""

from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class SSOProviderUnavailableError(TokendeckError):
    code = "sso_provider_unavailable"
    message = _("The single sign-on provider is not responding.")


class SSOFailedError(TokendeckError):
    code = "sso_failed"
    message = _("Single sign-on was cancelled or failed. Try again.")


class SSOEmailUnverifiedError(TokendeckError):
    code = "sso_email_unverified"
    message = _("The provider did not return a verified email address.")


class SSOUserNotFoundError(TokendeckError):
    code = "sso_user_not_found"
    message = _("%(email)s has not been added. Ask an admin to add you.")
    email: str


class SSOUserMismatchError(TokendeckError):
    code = "sso_user_mismatch"
    message = _("You signed in at the provider as a different user.")


class SSOTwoFactorRequiredError(TokendeckError):
    code = "sso_two_factor_required"
    message = _("Confirm with a code from your authenticator app.")


class SSOStaleAuthenticationError(TokendeckError):
    code = "sso_stale_authentication"
    message = _("The provider did not ask you to sign in again. Sign out there first.")
