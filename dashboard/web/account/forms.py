"""The form that confirms erasing the account's data."""

from django import forms
from django.utils.translation import gettext_lazy as _

from dashboard.web.forms import ServiceForm


class ErasureForm(ServiceForm):
    error_field = "confirmation"

    confirmation = forms.CharField(
        label=_("Enter the account’s email to confirm"),
        widget=forms.TextInput(
            {"autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"}
        ),
    )
