"""User management and authentication errors."""

from django.contrib.auth.password_validation import get_default_password_validators
from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError


class InvalidEmailError(TokendeckError):
    code = "user_email_invalid"
    message = _("Enter one email address, such as admin@example.com.")


class InvalidRoleError(TokendeckError):
    code = "user_role_invalid"
    message = _("%(role)s is not a role. Choose admin or support.")
    role: str


class UserNotFoundError(TokendeckError):
    code = "user_not_found"
    message = _("No user has the email address %(email)s.")
    email: str


class DuplicateUserError(TokendeckError):
    code = "user_duplicate"
    message = _("%(email)s has already been added.")
    email: str


class LastAdminError(TokendeckError):
    code = "user_last_admin"
    message = _("%(email)s is the last admin who can sign in. Add another admin first.")
    email: str


class InvalidSignInLinkError(TokendeckError):
    code = "sign_in_link_invalid"
    message = _("This link is used, expired or incomplete. Ask an admin for a new one.")


class InvalidFirstAdminLinkError(TokendeckError):
    code = "first_admin_link_invalid"
    message = _("This link is expired or incomplete. Restart Tokendeck to get a new one.")


class WeakPasswordError(TokendeckError):
    """A validator in AUTH_PASSWORD_VALIDATORS rejected the password."""

    code = "user_password_weak"
    validator_name: str

    def __str__(self) -> str:
        validators = {
            type(validator).__name__: validator for validator in get_default_password_validators()
        }
        return str(validators[self.validator_name].get_error_message())  # type: ignore[attr-defined]


class PasswordSimilarToEmailError(TokendeckError):
    code = "user_password_similar_to_email"
    message = _("The password is too similar to the email address.")


class PasswordMismatchError(TokendeckError):
    code = "user_password_mismatch"
    message = _("The passwords do not match.")


class PasswordNotSetError(TokendeckError):
    code = "user_password_not_set"
    message = _("You have no password. To set one, ask an admin for a sign-in link.")


class IncorrectPasswordError(TokendeckError):
    code = "user_password_incorrect"
    message = _("The password was wrong.")


class IncorrectTwoFactorCodeError(TokendeckError):
    code = "user_two_factor_code_incorrect"
    message = _("The code was wrong.")
