"""Forms for incident notes and the snapshot time."""

from django import forms
from django.core.validators import MaxLengthValidator
from django.utils.translation import gettext_lazy as _

from dashboard.incidents.services import MAX_NOTE_LENGTH
from dashboard.web.forms import ServiceForm


class MultilineField(forms.CharField):
    """A text field whose length is counted with LF line ends. Browsers submit CRLF."""

    def to_python(self, value: object) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class NoteForm(ServiceForm):
    # Not `max_length`, whose `maxlength` attribute silently truncates pasted text.
    text = MultilineField(
        label=_("Add a note"),
        validators=[MaxLengthValidator(MAX_NOTE_LENGTH)],
        widget=forms.Textarea({"rows": 2, "placeholder": _("Findings, actions or follow-ups")}),
    )


class SnapshotTimeForm(forms.Form):
    at = forms.DateTimeField(required=False)
