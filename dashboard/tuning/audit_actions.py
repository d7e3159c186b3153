"""Audit log actions for temporary raises and smoothing."""

from datetime import datetime
from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.audit.actions import AuditAction
from dashboard.core import times


class RaiseAction(AuditAction):
    START = "raise.start", _("Raised temporarily")
    KEEP = "raise.keep", _("Made a temporary raise permanent")
    END = "raise.end", _("Temporary raise ended")

    def format_value(self, value: Any) -> str:
        return gettext("%(limit)d until %(time)s, then %(usual)d") % {
            "limit": value["limit"],
            "time": times.format_time(datetime.fromisoformat(value["ends_at"])),
            "usual": value["usual_limit"],
        }


class SmoothingAction(AuditAction):
    CHANGE = "token.smoothing", _("Changed smoothing")

    def format_value(self, value: int) -> str:
        return times.format_duration(value) if value else gettext("Off")
