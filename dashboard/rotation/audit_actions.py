"""Audit actions for rotations. Changes to the tokens have their own entries."""

from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.audit.actions import AuditAction
from dashboard.core import times
from dashboard.rotation.models import AccessSetting


class RotationAction(AuditAction):
    START = "rotation.start", _("Started rotation")
    LEAK = "rotation.leak", _("Reported a leak")
    DELIVER = "rotation.deliver", _("Received the new secret")
    SCHEDULE = "rotation.schedule", _("Set automatic disable")
    UNDO = "rotation.undo", _("Requested rotation undo")
    UNDONE = "rotation.undone", _("Undid rotation")
    FINISH = "rotation.finish", _("Finished rotation")
    KEEP_ACCESS = "rotation.keep_access", _("Kept wider access")

    def format_value(self, value: Any) -> str:
        if self is RotationAction.KEEP_ACCESS:
            return ", ".join(str(AccessSetting(setting).label) for setting in value)
        if self is not RotationAction.SCHEDULE:
            return super().format_value(value)
        if not value:
            return gettext("Off")
        return gettext("After %(duration)s idle") % {"duration": times.format_duration(value)}
