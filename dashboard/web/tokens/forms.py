"""Forms that create and change a token. The rules are in `dashboard.tokens.validation`."""

import json
import secrets
from copy import copy
from datetime import datetime
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError
from dashboard.tokens import validation
from dashboard.tokens.errors import DetailsConflictError, LimitConflictError, ScopeConflictError
from dashboard.tokens.formatting import format_expiry
from dashboard.tokens.models import Token, Workflow, get_workflow_names
from dashboard.web.forms import ServiceForm, build_number_input


class ReasonField(forms.CharField):
    """The optional reason that is stored in the audit entry of a change."""

    def __init__(self) -> None:
        attrs = {"placeholder": _("Optional, for the audit log"), "autocomplete": "off"}
        super().__init__(
            label=_("Reason"),
            required=False,
            max_length=validation.MAX_REASON_LENGTH,
            widget=forms.TextInput(attrs),
        )


class NumberField(forms.CharField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_length=100, widget=build_number_input(), **kwargs)


class LimitField(NumberField):
    def __init__(self) -> None:
        super().__init__(label=_("Requests per minute"), help_text=_("From 1 to 120."))


class NoteField(forms.CharField):
    """Multiline text. Browsers submit each line break as CRLF, but count it as one character."""

    def to_python(self, value: Any) -> str:
        return str(super().to_python(value)).replace("\r\n", "\n")


class OptimisticLockForm(ServiceForm):
    """A form whose `expected_value` is the value it was opened with. A conflict updates it."""

    def add_service_error(self, error: TokendeckError) -> None:
        super().add_service_error(error)
        if isinstance(error, LimitConflictError | ScopeConflictError):
            self.data = copy(self.data)
            self.data["expected_value"] = json.dumps(error.current)  # type: ignore[index]


class ReasonForm(ServiceForm):
    reason = ReasonField()


class LimitForm(OptimisticLockForm):
    error_field = "limit"

    limit = LimitField()
    minutes = forms.TypedChoiceField(
        label=_("Duration"),
        choices=[
            ("", _("Permanent")),
            (15, _("15 minutes")),
            (60, _("1 hour")),
            (4 * 60, _("4 hours")),
            (24 * 60, _("24 hours")),
        ],
        coerce=int,
        empty_value=None,
        required=False,
    )
    expected_value = forms.IntegerField(widget=forms.HiddenInput)
    reason = ReasonField()

    limit.widget.attrs["autofocus"] = True


class TokenDetailsForm(ServiceForm):
    """The fields that the create and edit forms share."""

    name = forms.CharField(
        label=_("Name"), max_length=validation.MAX_NAME_LENGTH, show_hidden_initial=True
    )
    owner = forms.CharField(
        label=_("Owner"),
        help_text=_("The user or team to contact."),
        required=False,
        max_length=validation.MAX_OWNER_LENGTH,
        show_hidden_initial=True,
    )
    note = NoteField(
        label=_("Where it is used"),
        help_text=_("Every system that needs the new secret after a rotation."),
        required=False,
        max_length=validation.MAX_NOTE_LENGTH,
        show_hidden_initial=True,
        widget=forms.Textarea({"rows": 3}),
    )
    expires_at = forms.CharField(
        label=_("Expiry"),
        required=False,
        show_hidden_initial=True,
        widget=forms.TextInput({"type": "datetime-local"}),
    )
    reason = ReasonField()

    name.widget.attrs |= {"autofocus": True, "autocomplete": "off"}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["expires_at"].help_text = _(
            "Optional. Tokendeck disables the token at this time (%(zone)s)."
        ) % {"zone": timezone.get_current_timezone_name()}

    def clean_expires_at(self) -> datetime | None:
        if "expires_at" not in self.changed_data:  # A past expiry must not block other edits.
            return None
        expires_at = forms.DateTimeField(required=False).clean(self.cleaned_data["expires_at"])
        try:
            return validation.clean_expiry(expires_at)
        except TokendeckError as error:
            raise forms.ValidationError(str(error)) from error


class EditDetailsForm(TokenDetailsForm):
    """Saves only the edited fields, each on condition that it still has its initial value."""

    def __init__(self, data: Any, *, token: Token) -> None:
        self.token = token
        super().__init__(data, initial=self._get_stored_inputs())

    def get_changes(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in self.initial if name in self.changed_data}

    def get_expected_values(self) -> dict[str, object]:
        """Return the values that the form was opened with.

        An input drops seconds and normalizes whitespace, so a match returns the stored value.
        """
        expected: dict[str, object] = {}
        for name, stored_input in self.initial.items():
            parse = self.fields[name].to_python
            submitted = parse(self.data.get(self.add_initial_prefix(name), ""))
            is_current = submitted == parse(stored_input)
            expected[name] = getattr(self.token, name) if is_current else submitted
        return expected

    def add_service_error(self, error: TokendeckError) -> None:
        """Show the other user's values on a conflict, and expect them on the next submission."""
        super().add_service_error(error)
        if not isinstance(error, DetailsConflictError):
            return
        self.data = copy(self.data)
        stored_inputs = self._get_stored_inputs()
        stored_texts = stored_inputs | {"expires_at": format_expiry(self.token.expires_at)}
        for name in error.field_names:
            self.data[self.add_initial_prefix(name)] = stored_inputs[name]  # type: ignore[index]
            message = (
                _("It is now “%(value)s”. Save again to replace it.")
                % {"value": stored_texts[name]}
                if stored_texts[name]
                else _("It is now empty. Save again to replace it.")
            )
            self.add_error(name, message)

    def _get_stored_inputs(self) -> dict[str, str]:
        token = self.token
        expires_at = token.expires_at and f"{timezone.localtime(token.expires_at):%Y-%m-%dT%H:%M}"
        return {
            "name": token.name,
            "owner": token.owner,
            "note": token.note,
            "expires_at": expires_at or "",
        }


class ScopePickerForm(forms.Form):
    """The scope picker. Account scope is explicit, so an empty selection never widens a scope."""

    scope_kind = forms.ChoiceField(
        label=_("Scope"),
        choices=[("account", _("The whole account")), ("workflows", _("Only selected workflows"))],
        initial="workflows",
        widget=forms.RadioSelect,
    )
    workflow_ids = forms.MultipleChoiceField(
        label=_("Workflows"), required=False, widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, *args: Any, scope: list[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        listed = dict(Workflow.objects.filter(is_listed=True).values_list("nodaro_id", "name"))
        selected = {
            workflow_id: name
            if workflow_id in listed
            else _("%(name)s (not listed)") % {"name": name}
            for workflow_id, name in get_workflow_names(scope).items()
        }
        unselected = [choice for choice in listed.items() if choice[0] not in selected]
        self.fields["workflow_ids"].choices = [*selected.items(), *unselected]  # type: ignore[attr-defined]

    def clean(self) -> None:
        scope_kind = self.cleaned_data.pop("scope_kind", None)
        if scope_kind == "account":
            self.cleaned_data["workflow_ids"] = []
        elif self.cleaned_data.get("workflow_ids") == []:
            self.add_error("workflow_ids", _("Choose at least one workflow, or the whole account."))


class ScopeForm(ScopePickerForm, OptimisticLockForm):
    expected_value = forms.JSONField(required=False, widget=forms.HiddenInput)
    reason = ReasonField()

    def clean_expected_value(self) -> object:
        return self.cleaned_data["expected_value"] or []


class CreateTokenForm(ScopePickerForm, TokenDetailsForm):
    key = forms.CharField(max_length=64, initial=secrets.token_urlsafe, widget=forms.HiddenInput)
    limit = LimitField()

    def clean_limit(self) -> int:
        try:
            return validation.clean_limit(self.cleaned_data["limit"])
        except TokendeckError as error:
            raise forms.ValidationError(str(error)) from error
