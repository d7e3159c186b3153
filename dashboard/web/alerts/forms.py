"""Forms for alert destinations and thresholds."""

from collections.abc import Iterator

from django import forms
from django.conf import settings
from django.forms.boundfield import BoundField, BoundWidget
from django.utils.text import format_lazy
from django.utils.translation import gettext_lazy as _

from dashboard.alerts.audit_actions import SETTING_LABELS
from dashboard.alerts.models import AlertKind
from dashboard.alerts.services import (
    MAX_DESTINATION_ADDRESS_LENGTH,
    MAX_DESTINATION_NAME_LENGTH,
    THRESHOLD_BOUNDS,
)
from dashboard.incidents.models import Thresholds
from dashboard.web.forms import ServiceForm, build_number_input

THRESHOLD_FIELDS_BY_KIND = {
    AlertKind.INCIDENT_OPENED: ["min_failures", "min_duration_minutes"],
    AlertKind.INCIDENT_CLOSED: ["idle_timeout_minutes"],
    AlertKind.NEAR_LIMIT: ["near_percent", "near_windows"],
    AlertKind.INVITES_LOW: ["invites_left"],
    AlertKind.SOURCE_STALE: ["source_timeout_minutes"],
    AlertKind.TOKEN_EXPIRING: ["expiry_warning_days"],
    AlertKind.TOKEN_OLD: ["max_token_age_days"],
}


class DestinationForm(ServiceForm):
    address = forms.CharField(
        label=_("URL"),
        help_text=_("Stored encrypted and never shown again."),
        max_length=MAX_DESTINATION_ADDRESS_LENGTH,
        widget=forms.TextInput(
            {"autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}
        ),
    )
    name = forms.CharField(
        label=_("Name"),
        required=False,
        max_length=MAX_DESTINATION_NAME_LENGTH,
        widget=forms.TextInput(
            {"placeholder": _("Optional, such as On-call"), "autocomplete": "off"}
        ),
    )


def _build_threshold_field(name: str) -> forms.IntegerField:
    minimum, maximum = THRESHOLD_BOUNDS[name]
    message = format_lazy(
        _("Enter a whole number from {minimum} to {maximum}."), minimum=minimum, maximum=maximum
    )
    return forms.IntegerField(
        label=SETTING_LABELS[name],
        min_value=minimum,
        max_value=maximum,
        error_messages=dict.fromkeys(["invalid", "min_value", "max_value"], message),
        widget=build_number_input(),
    )


class ThresholdsForm(ServiceForm):
    enabled_kinds = forms.MultipleChoiceField(
        choices=AlertKind.choices, required=False, widget=forms.CheckboxSelectMultiple
    )
    language = forms.ChoiceField(label=SETTING_LABELS["language"], choices=settings.LANGUAGES)
    min_failures = _build_threshold_field("min_failures")
    min_duration_minutes = _build_threshold_field("min_duration_minutes")
    idle_timeout_minutes = _build_threshold_field("idle_timeout_minutes")
    near_percent = _build_threshold_field("near_percent")
    near_windows = _build_threshold_field("near_windows")
    invites_left = _build_threshold_field("invites_left")
    source_timeout_minutes = _build_threshold_field("source_timeout_minutes")
    expiry_warning_days = _build_threshold_field("expiry_warning_days")
    max_token_age_days = _build_threshold_field("max_token_age_days")

    @classmethod
    def from_thresholds(cls, thresholds: Thresholds) -> ThresholdsForm:
        enabled_kinds = [kind for kind in AlertKind.values if kind not in thresholds.muted]
        return cls(initial={**vars(thresholds), "enabled_kinds": enabled_kinds})

    def get_kind_rows(self) -> Iterator[tuple[BoundWidget, list[BoundField]]]:
        """Yield each alert kind's checkbox with its threshold fields."""
        for kind, checkbox in zip(AlertKind, self["enabled_kinds"], strict=True):
            yield checkbox, [self[name] for name in THRESHOLD_FIELDS_BY_KIND.get(kind, [])]

    def clean(self) -> None:
        enabled_kinds = self.cleaned_data.pop("enabled_kinds", [])
        self.cleaned_data["muted"] = [
            kind for kind in AlertKind.values if kind not in enabled_kinds
        ]
