"""Audit actions of incidents."""

from django.utils.translation import gettext_lazy as _

from dashboard.audit.actions import AuditAction


class IncidentAction(AuditAction):
    ADD_NOTE = "incident.note", _("Added a note to an incident")
