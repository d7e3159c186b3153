"""Filter fields shared by the request log and the audit log."""

import re
from datetime import datetime
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from dashboard.core import times
from dashboard.core.datetime_parser import EmptyPeriodError, parse_datetime, validate_period
from dashboard.core.errors import TokendeckError
from dashboard.traffic.queries.filters import MAX_TERM_LENGTH

UTC_TIMESTAMP_PATTERN = re.compile(r"[\d-]+T[\d:.]+(Z|\+00:00)")


class DatetimeTextField(forms.CharField):
    def clean(self, value: str | None) -> datetime | None:
        text = super().clean(value)
        try:
            return parse_datetime(text) if text else None
        except TokendeckError as error:
            raise forms.ValidationError(str(error), code=error.code) from None

    def prepare_value(self, value: str | None) -> str | None:
        """Convert a UTC timestamp from a link to the active time zone."""
        if value and UTC_TIMESTAMP_PATTERN.fullmatch(value):
            try:
                parsed = parse_datetime(value)
            except TokendeckError:
                return value
            return (
                f"{timezone.localtime(parsed):%Y-%m-%d %H:%M:%S} {times.format_time_zone(parsed)}"
            )
        return value


def build_text_field(
    label: Any, field_class: type[forms.CharField] = forms.CharField, **attrs: Any
) -> Any:
    widget = forms.TextInput({"spellcheck": "false", "autocapitalize": "off", **attrs})
    return field_class(label=label, required=False, max_length=MAX_TERM_LENGTH, widget=widget)


class PeriodFilterForm(forms.Form):
    since = build_text_field(_("From"), DatetimeTextField, placeholder=_("e.g. 2 hours ago"))
    until = build_text_field(_("Before"), DatetimeTextField, placeholder=_("e.g. today 14:05"))

    def clean(self) -> None:
        try:
            validate_period(self.cleaned_data.get("since"), self.cleaned_data.get("until"))
        except EmptyPeriodError as error:
            self.add_error("until", forms.ValidationError(str(error), code=error.code))
