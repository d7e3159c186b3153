"""Incident notes, which users of any role can add."""

from django.db import transaction

from dashboard.audit.actors import Actor
from dashboard.audit.redaction import redact_secrets
from dashboard.audit.services import record_audit_entry
from dashboard.incidents.audit_actions import IncidentAction
from dashboard.incidents.errors import InvalidNoteLengthError
from dashboard.incidents.models import Incident, Note

MAX_NOTE_LENGTH = 2000


@transaction.atomic
def add_note(*, actor: Actor, incident: Incident, text: str) -> Note:
    text = "\n".join(text.strip().splitlines())
    if not 0 < len(text) <= MAX_NOTE_LENGTH:
        raise InvalidNoteLengthError(max_length=MAX_NOTE_LENGTH)
    text = redact_secrets(text)
    Incident.objects.select_for_update().filter(pk=incident.pk).first()
    latest = incident.notes.order_by("pk").last()
    if latest and (latest.author, latest.text) == (actor.name, text):  # Duplicate submit.
        return latest
    record_audit_entry(actor=actor, action=IncidentAction.ADD_NOTE, subject_label=f"#{incident.pk}")
    return incident.notes.create(author=actor.name, text=text)
