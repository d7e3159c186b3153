"""The request log's filter form and pagination cursor."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django import forms
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.core.errors import TokendeckError
from dashboard.core.periods import get_past_hour_start
from dashboard.incidents.formatting import format_subject, get_organization_names
from dashboard.nodaro.limits import REQUEST_CAUSES
from dashboard.tokens.models import Token
from dashboard.traffic.queries import filters
from dashboard.traffic.queries.search import LogCursor, LogSnapshot, RequestSearch
from dashboard.traffic.subjects import CODE_SUBJECT_CAUSES
from dashboard.web.chart_outcomes import FAILED, OUTCOME_LABELS, REJECTED
from dashboard.web.requests.fields import (
    UTC_TIMESTAMP_PATTERN,
    DatetimeTextField,
    PeriodFilterForm,
    build_text_field,
)
from dashboard.web.requests.links import build_query_string

PERIOD_TAB_LABELS = {"1h": _("Hour"), "1d": _("Day"), "7d": _("Week"), "30d": _("Month")}


class RequestFilterForm(PeriodFilterForm):
    token = forms.CharField(label=_("Token"), required=False, widget=forms.Select)
    cause = forms.CharField(label=_("Cause"), required=False, widget=forms.Select)
    outcome = forms.CharField(label=_("Outcome"), required=False, widget=forms.Select)
    status = build_text_field(_("Status"), placeholder="429, 5xx")
    route = build_text_field(_("Route"), list="routes")
    address = build_text_field(_("IP address"))
    client = build_text_field(_("Client"))
    # Hidden, because a subject such as a trigger's fingerprint is set only by links.
    subject = forms.CharField(required=False, widget=forms.HiddenInput)

    field_order = ("token", "outcome", "cause", "status", "route", "address", "client")

    def __init__(self, data: Mapping[str, Any]) -> None:
        super().__init__(filters.normalize_terms(data))
        self.tokens = Token.objects.in_bulk()
        sorted_tokens = sorted(
            self.tokens.values(), key=lambda token: (token.is_deleted, token.name)
        )
        self.fields["token"].widget.choices = [
            ("", _("Any")),
            *((token.pk, token.label) for token in sorted_tokens),
            (filters.NONE_TERM, _("Unattributed")),
        ]
        self.fields["outcome"].widget.choices = [
            ("", _("Any")),
            (FAILED.term, _("Failed (402, 5xx or no response)")),
            (REJECTED.term, _("Rejected (other 4xx)")),
            *((outcome.value, label) for outcome, label in OUTCOME_LABELS.items()),
        ]
        self.fields["cause"].widget.choices = [
            ("", _("Any")),
            (filters.ANY_LIMIT_TERM, _("Rate limited (any limit)")),
            *((cause.value, gettext(cause.label)) for cause in REQUEST_CAUSES),
        ]

    def clean_since(self) -> datetime | None:
        """Map "1h" to the start of the past hour as the other pages define it."""
        since: datetime | None = self.cleaned_data["since"]
        return get_past_hour_start() if self.data["since"] == "1h" else since

    def clean(self) -> None:
        super().clean()
        for term in self.cleaned_data.keys() - PeriodFilterForm.base_fields.keys():
            try:
                self.cleaned_data[term] = filters.parse_term(term, self.cleaned_data[term])
            except TokendeckError as error:
                self.add_error(term, forms.ValidationError(str(error), code=error.code))
        if route := self.cleaned_data.get("route"):
            self.data = {**self.data, "route": route}  # A masked path segment may be a secret.

    def build_search(self) -> RequestSearch:
        return filters.build_search(self.cleaned_data)

    def get_subject_name(self) -> str:
        cause, subject = self.data["cause"], self.data["subject"]
        if cause in CODE_SUBJECT_CAUSES:
            return str(subject)
        return format_subject(cause, subject, None, get_organization_names())

    def build_query_without_subject(self) -> str:
        return self.build_query(subject=None)

    def list_advanced_fields(self) -> list[forms.BoundField]:
        """Return the fields that are collapsed unless one of them has a value."""
        return [
            field for field in self if field.name not in ("token", "outcome", "cause", "subject")
        ]

    def has_advanced_filters(self) -> bool:
        used_names = {field.name for field in self.list_advanced_fields() if field.data}
        is_tab_only = used_names == {"since"} and self.data["since"] in PERIOD_TAB_LABELS
        return bool(used_names) and not is_tab_only

    def has_ambiguous_times(self) -> bool:
        """Return whether a time depends on the time zone, the language or the current date."""
        entered_times = filter(None, (self.data["since"], self.data["until"]))
        return any(
            text not in PERIOD_TAB_LABELS and not UTC_TIMESTAMP_PATTERN.fullmatch(text)
            for text in entered_times
        )

    def build_query(self, **changes: object) -> str:
        """Return this filter with `changes` as a query string, with times in absolute UTC."""
        absolute_times = {name: self.cleaned_data.get(name) for name in ("since", "until")}
        return build_query_string(**{**self.data, **absolute_times, **changes})


class LogSnapshotForm(forms.Form):
    """The parameters that restrict an export to the rows that its page could list."""

    max_id = forms.IntegerField(required=False, min_value=0, max_value=2**62)
    open_since = DatetimeTextField(required=False)

    def get_snapshot(self) -> LogSnapshot | None:
        max_pk = self.cleaned_data["max_id"]
        return None if max_pk is None else LogSnapshot(max_pk, self.cleaned_data["open_since"])


class LogCursorForm(forms.Form):
    """The id of a logged request, or a pagination cursor."""

    at = DatetimeTextField(required=False)
    id = forms.IntegerField(required=False, min_value=0, max_value=2**62)

    def get_cursor(self) -> LogCursor | None:
        sent_at = self.cleaned_data["at"]
        return LogCursor(sent_at, self.cleaned_data["id"] or 0) if sent_at else None
