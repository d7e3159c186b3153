"""Authentication and user management forms."""

import re
from typing import Any

from allauth.account import forms as account_forms
from allauth.mfa.base import forms as mfa_forms
from allauth.mfa.totp import forms as totp_forms
from allauth.mfa.totp.internal.auth import get_totp_secret
from django import forms
from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError
from dashboard.core.text import normalize_text
from dashboard.users.emails import normalize_email
from dashboard.users.errors import PasswordMismatchError
from dashboard.users.models import Role, User
from dashboard.web.forms import ServiceForm

CODE_HELP_TEXT = _("From your authenticator app, or a recovery code.")


class EmailField(forms.CharField):
    """A text input, because an email input rejects values that `normalize_email` accepts."""

    def __init__(self, **attrs: str | bool) -> None:
        attrs |= {"inputmode": "email", "autocapitalize": "none", "spellcheck": "false"}
        super().__init__(label=_("Email"), widget=forms.TextInput(attrs))

    def clean(self, value: Any) -> str:
        try:
            return normalize_email(super().clean(value))
        except TokendeckError as error:
            raise forms.ValidationError(str(error)) from None


class TwoFactorCodeField(forms.CharField):
    def __init__(self, help_text: Any = "") -> None:
        attrs = {"autocomplete": "one-time-code", "inputmode": "numeric", "autofocus": True}
        super().__init__(label=_("Code"), help_text=help_text, widget=forms.TextInput(attrs))

    def clean(self, value: Any) -> str:
        """Return the code without the spaces or hyphens that group its digits."""
        return re.sub(r"[\s-]", "", normalize_text(super().clean(value)))


def build_password_field(label: Any, help_text: Any = "", **attrs: str | bool) -> forms.CharField:
    widget = forms.PasswordInput(attrs)
    return forms.CharField(label=label, help_text=help_text, strip=False, widget=widget)


class SignInForm(account_forms.LoginForm):  # type: ignore[misc]
    password = build_password_field(_("Password"), autocomplete="current-password")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["login"] = EmailField(autocomplete="username", autofocus=not self.is_bound)
        self.fields["password"].widget.attrs["autofocus"] = self.is_bound


class TwoFactorSignInForm(mfa_forms.AuthenticateForm):  # type: ignore[misc]
    code = TwoFactorCodeField(CODE_HELP_TEXT)


class EnableTwoFactorForm(totp_forms.ActivateTOTPForm):  # type: ignore[misc]
    code = TwoFactorCodeField()

    def __init__(self, *args: Any, user: User, **kwargs: Any) -> None:
        # allauth's constructor replaces the key on every GET, even after it has been scanned.
        forms.Form.__init__(self, *args, **kwargs)
        self.user = user
        self.secret = get_totp_secret()


class CodeReauthenticationForm(mfa_forms.ReauthenticateForm):  # type: ignore[misc]
    code = TwoFactorCodeField(CODE_HELP_TEXT)


class PasswordReauthenticationForm(account_forms.ReauthenticateForm):  # type: ignore[misc]
    password = build_password_field(
        _("Your Tokendeck password"), autocomplete="current-password", autofocus=True
    )


class NewPasswordForm(ServiceForm):
    error_field = "password"

    password = build_password_field(
        _("New password"),
        _("12 characters or more."),
        autocomplete="new-password",
        minlength="12",  # Client-side validation keeps both fields filled in.
    )
    confirmation = build_password_field(_("Confirm new password"), autocomplete="new-password")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        first_field, *_other_fields = self.fields.values()
        first_field.widget.attrs["autofocus"] = True

    def clean(self) -> None:
        confirmation = self.cleaned_data.pop("confirmation", None)
        if confirmation and confirmation != self.cleaned_data.get("password"):
            self.add_error("confirmation", str(PasswordMismatchError()))


class FirstAdminForm(NewPasswordForm):
    email = EmailField(autocomplete="username")

    field_order = ["email"]


class RoleForm(forms.Form):
    role = forms.TypedChoiceField(
        label=_("Role"), choices=Role.choices, coerce=Role, initial=Role.SUPPORT
    )


class CreateUserForm(RoleForm, ServiceForm):
    error_field = "email"

    email = EmailField(autocomplete="off")

    field_order = ["email"]
