"""Errors from calling Nodaro and from connecting to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.account.risks import ConnectionRisk
from dashboard.core.errors import TokendeckError
from dashboard.core.text import sanitize_line
from dashboard.nodaro.errors import NodaroError, NodaroHttpError, UnexpectedResponseError

MAX_REMOTE_TEXT_LENGTH = 300

NODARO_ERROR_MESSAGES = {
    # Connection and transport
    "not_connected": _("Tokendeck is not connected to Nodaro. An admin must connect it."),
    "login_ended": _("Tokendeck’s login to Nodaro has expired. An admin must reconnect it."),
    "restored": _("Tokendeck was restored from a backup, which contains no login."),
    "unreachable": _("Nodaro could not be reached."),
    "no_answer": _("Nodaro did not respond."),
    "response_too_large": _("Nodaro’s response exceeded the size limit."),
    "response_too_slow": _("Nodaro’s response did not finish within the time limit."),
    "pagination_limit": _("Nodaro’s list did not end within the pagination limit."),
    "tls_failed": _("The TLS connection to Nodaro failed. Check its URL and certificate."),
    "not_nodaro": _("The response was not from Nodaro. It may be a proxy’s error page."),
    "own_gateway": _("That is a Tokendeck gateway. Enter Nodaro’s own URL."),
    "sign_in_unavailable": _("Nodaro’s sign-in service is not responding. Try again shortly."),
    "sign_in_changed": _("Nodaro’s sign-in service has changed. An admin must reconnect."),
    "supabase_key_changed": _("Nodaro’s sign-in service no longer accepts the stored public key."),
    "supabase_url_changed": _("Nodaro now publishes a different sign-in service."),
    # Signing in
    "invalid_credentials": _("Nodaro did not accept that email and password."),
    "email_not_confirmed": _("This Nodaro account has not confirmed its email address yet."),
    "user_banned": _("This account is banned from Nodaro."),
    "captcha_failed": _("This Nodaro requires a CAPTCHA. Use the login cookie instead."),
    "email_provider_disabled": _("Password sign-in is disabled on this Nodaro."),
    "over_request_rate_limit": _("Nodaro is rate limiting sign-ins. Wait a few minutes."),
    "flow_state_not_found": _("That Google sign-in is already used or unknown. Start again."),
    "flow_state_expired": _("That Google sign-in expired after five minutes. Start again."),
    "bad_code_verifier": _("That Google sign-in was started elsewhere. Start again here."),
    # The account
    "edition_required": _(
        "This Nodaro is the Community edition, and API tokens need Business or Cloud."
    ),
    "api_tokens_payer_only": _("On this Nodaro, only the paying account can manage API tokens."),
    "access_blocked": _("Nodaro has blocked this account’s access."),
    "sso_required": _("Nodaro requires this account to use single sign-on."),
    "not_a_member": _("The Nodaro account is not a member of that workspace."),
    "member_suspended": _("The Nodaro account’s membership of that workspace is suspended."),
    "insufficient_role": _("Only an organization’s owners and admins may list its invitations."),
    "org_not_active": _("That organization is not active."),
    # Tokens
    "limit_reached": _("All 10 token slots are in use, and disabled tokens count too."),
    "invalid_workflow": _(
        "The scope includes a workflow that was deleted or is inside a workspace."
    ),
    "not_found": _("That no longer exists at Nodaro."),
}


class NodaroCallError(TokendeckError):
    """A failed call to Nodaro, in a form that can be displayed, nested and stored.

    `reason` is the `NodaroError`'s code. `status` is the HTTP status, if there was a response, and
    `detail` is Nodaro's own error message, sanitized.
    """

    code = "nodaro_call_failed"
    reason: str
    status: int | None = None
    detail: str = ""

    @classmethod
    def from_nodaro_error(cls, error: NodaroError) -> Self:
        return cls(
            reason=error.code,
            status=error.status
            if isinstance(error, NodaroHttpError | UnexpectedResponseError)
            else None,
            detail=sanitize_remote_text(error.message)
            if isinstance(error, NodaroHttpError)
            else "",
        )

    def __str__(self) -> str:
        if self.status is None or self.reason in NODARO_ERROR_MESSAGES:
            return format_nodaro_error_code(self.reason)
        if self.status >= 500:
            message = gettext("Nodaro returned a server error (HTTP %(status)d).")
            return message % self.params
        return gettext("Nodaro rejected the request: %(message)s") % {"message": self.detail}


def format_nodaro_error_code(code: str) -> str:
    """Return the message for a `NodaroError` of which only `code` was stored."""
    if code in NODARO_ERROR_MESSAGES:
        return str(NODARO_ERROR_MESSAGES[code])
    return gettext("Nodaro returned the error “%(code)s”.") % {"code": sanitize_remote_text(code)}


@contextmanager
def convert_nodaro_errors() -> Iterator[None]:
    """Convert a `NodaroError` raised inside the block to a `NodaroCallError`."""
    try:
        yield
    except NodaroError as error:
        raise NodaroCallError.from_nodaro_error(error) from error


def sanitize_remote_text(text: str) -> str:
    """Truncate and sanitize `text` from another server for use in an error message."""
    return sanitize_line(text[:MAX_REMOTE_TEXT_LENGTH])


# URLs and keys


class UnexpectedApiTokenError(TokendeckError):
    code = "unexpected_api_token"
    message = _("That is an API token. Only the account’s own login can manage tokens.")


class InvalidAddressError(TokendeckError):
    code = "invalid_address"
    message = _("Enter a valid URL, such as https://app.nodaro.ai.")


class UnsupportedSchemeError(TokendeckError):
    code = "unsupported_scheme"
    message = _("The URL must start with https:// or http://.")


class AddressHasCredentialsError(TokendeckError):
    code = "address_has_credentials"
    message = _("Enter the URL without an email, username or password.")


class SecretSupabaseKeyError(TokendeckError):
    code = "secret_supabase_key"
    message = _("That is a secret key. Tokendeck needs Supabase’s public anon key.")


class InvalidSupabaseKeyError(TokendeckError):
    code = "invalid_supabase_key"
    message = _("Enter Supabase’s public key, which starts with eyJ or sb_publishable_.")


class MissingSupabaseUrlError(TokendeckError):
    code = "missing_supabase_url"
    message = _("Enter the Supabase URL too. It cannot be derived from this key.")


# Discovery


class InstanceUnreachableError(TokendeckError):
    code = "instance_unreachable"
    message = _("No response from %(address)s. Check the URL and that Nodaro is up.")
    address: str


class InstanceUnavailableError(TokendeckError):
    code = "instance_unavailable"
    message = _("The server at %(address)s is unavailable. Try again shortly.")
    address: str


class InstanceRedirectError(TokendeckError):
    code = "instance_redirect"
    message = _("%(address)s redirects. Enter the URL that it redirects to.")
    address: str


class UnrecognizedInstanceError(TokendeckError):
    code = "unrecognized_instance"
    message = _("The server at %(address)s is not Nodaro.")
    address: str


class SupabaseKeyRejectedError(TokendeckError):
    code = "supabase_key_rejected"
    message = _("The sign-in service at %(address)s rejected that key.")
    address: str


class SupabaseUnreachableError(TokendeckError):
    code = "supabase_unreachable"
    message = _("No sign-in service responded at %(address)s.")
    address: str


# The login cookie


class CookieTooLongError(TokendeckError):
    code = "cookie_too_long"
    message = _("That is too long to be the login cookie.")


class CookiePrefixMissingError(TokendeckError):
    code = "cookie_prefix_missing"
    message = _("The login cookie’s value must start with “base64-”.")


class IncompleteCookieError(TokendeckError):
    code = "incomplete_cookie"
    message = _("The cookie is incomplete. Paste every chunk (.0, .1 and so on) in full.")


class MultipleCookiesError(TokendeckError):
    code = "multiple_cookies"
    message = _("That contains login cookies for several sites. Paste only Nodaro’s.")


class CookieExpiredError(TokendeckError):
    code = "cookie_expired"
    message = _("That cookie’s login has expired. Sign in again in a new private window.")


# Google sign-in


class OAuthRedirectNotAllowedError(TokendeckError):
    code = "oauth_redirect_not_allowed"
    message = _("This Nodaro does not allow a redirect to Tokendeck. Use the login cookie.")


class OAuthStateMissingError(TokendeckError):
    code = "oauth_state_missing"
    message = _("Paste the full URL that Google redirected the browser to.")


class OAuthStateMismatchError(TokendeckError):
    code = "oauth_state_mismatch"
    message = _("That Google sign-in was not started here. Start again.")


class OAuthProviderError(TokendeckError):
    code = "oauth_provider_failed"
    message = _("Google sign-in failed: %(reason)s")
    reason: str


class OAuthCodeMissingError(TokendeckError):
    code = "oauth_code_missing"
    message = _("That URL is incomplete: it has no “code=” parameter.")


# Connecting


class SupabaseNotConfiguredError(TokendeckError):
    code = "supabase_not_configured"
    message = _("Enter the Supabase URL and public key before signing in.")


class UnconfirmedRiskError(TokendeckError):
    code = "unconfirmed_risk"
    message = _("Confirmation required: %(risk)s")
    risk: ConnectionRisk


class PasswordSignInDisabledError(TokendeckError):
    code = "password_sign_in_disabled"
    message = NODARO_ERROR_MESSAGES["email_provider_disabled"]


class LoginRejectedError(TokendeckError):
    code = "login_rejected"
    message = _("The sign-in at %(address)s succeeded, but Nodaro rejected the login.")
    address: str


class AccountMismatchError(TokendeckError):
    code = "account_mismatch"
    message = _(
        "Tokendeck stores the tokens and history of %(known)s, so %(other)s needs a "
        "separate installation. To switch accounts, erase that data on the Connection page."
    )
    known: str
    other: str


class AccountIdChangedError(TokendeckError):
    code = "account_id_changed"
    message = _(
        "%(email)s has a different account id here than in Tokendeck’s stored data. To connect it, "
        "first erase that data on the Connection page."
    )
    email: str


class LoginNotRevokedError(TokendeckError):
    code = "login_not_revoked"
    message = _(
        "%(address)s did not confirm revoking Tokendeck’s previous login. To revoke it, sign out "
        "of Nodaro, which revokes all of the account’s logins."
    )
    address: str


# Erasing


class NoAccountToEraseError(TokendeckError):
    code = "no_account_to_erase"
    message = _("Tokendeck has no Nodaro account, so there is nothing to erase.")


class ErasureNotConfirmedError(TokendeckError):
    code = "erasure_not_confirmed"
    message = _("Nothing was erased. Enter %(email)s to confirm.")
    email: str


class ErasureInProgressError(TokendeckError):
    code = "erasure_in_progress"
    message = _("The previous account’s data is still being erased. Connect when that finishes.")
