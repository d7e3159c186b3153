"""Rotation forms."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django import forms
from django.forms.boundfield import BoundWidget
from django.utils.translation import gettext_lazy as _

from dashboard.core.periods import DAY, HOUR, MINUTE
from dashboard.rotation.audit_actions import RotationAction
from dashboard.rotation.provisioning import list_deletable_tokens
from dashboard.rotation.services import MAX_IDLE_SECONDS, MIN_IDLE_SECONDS
from dashboard.tokens.models import Token
from dashboard.tokens.queries import is_at_token_quota
from dashboard.web.tokens.forms import ReasonField, ScopePickerForm
from dashboard.web.tokens.usage import get_last_used_times

IDLE_TIMEOUT_CHOICES_SECONDS = (MIN_IDLE_SECONDS, 15 * MINUTE, HOUR, DAY, MAX_IDLE_SECONDS)
MAX_LEAK_TEXT_LENGTH = 100_000
MIN_DATETIME = datetime.min.replace(tzinfo=UTC)


class FreeSlotForm(forms.Form):
    """A form with a choice of token to delete, present only when no slot is free."""

    token_to_delete = forms.ModelChoiceField(
        Token.objects.none(),
        widget=forms.RadioSelect,
        error_messages={
            "required": _("First choose a token to delete."),
            "invalid_choice": _("That token cannot be deleted to free a slot."),
        },
    )

    def __init__(self, *args: Any, rotated_token: Token, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if is_at_token_quota():
            tokens = list_deletable_tokens(rotated_token)
            self.fields["token_to_delete"].queryset = tokens  # type: ignore[attr-defined]
        else:
            del self.fields["token_to_delete"]

    def list_deletion_choices(self) -> list[tuple[BoundWidget, Token, datetime | None]]:
        """Return (radio button, token, last use) rows: disabled first, then by oldest use."""
        tokens = {choice: choice.data["value"].instance for choice in self["token_to_delete"]}
        last_used_times = get_last_used_times(list(tokens.values()))
        rows = [(choice, token, last_used_times[token.pk]) for choice, token in tokens.items()]
        return sorted(rows, key=lambda row: (row[1].is_active, row[2] or MIN_DATETIME))


class StartRotationForm(FreeSlotForm):
    reason = ReasonField()


class RevealSecretForm(FreeSlotForm):
    replaced_token_id = forms.IntegerField(required=False, widget=forms.HiddenInput)


class RevealSecretWithScopeForm(ScopePickerForm, RevealSecretForm):
    pass


class LeakSearchForm(forms.Form):
    text = forms.CharField(
        label=_("Leaked text"),
        help_text=_("A secret, its prefix, or any text that contains it. Not stored."),
        max_length=MAX_LEAK_TEXT_LENGTH,
    )


class ConfirmDeliveryForm(forms.Form):
    expected_token_id = forms.IntegerField()


class ResolveAccessForm(forms.Form):
    token_id = forms.IntegerField()
    expected_version = forms.CharField()
    keep = forms.BooleanField(required=False)


def get_idle_timeout_choices() -> list[tuple[int, str]]:
    return [
        (seconds, RotationAction.SCHEDULE.format_value(seconds))
        for seconds in (0, *IDLE_TIMEOUT_CHOICES_SECONDS)
    ]


class ScheduleDisableForm(forms.Form):
    seconds = forms.TypedChoiceField(
        label=_("Disable automatically"), choices=get_idle_timeout_choices, coerce=int
    )

    def clean_seconds(self) -> timedelta | None:
        return timedelta(seconds=self.cleaned_data["seconds"]) or None
