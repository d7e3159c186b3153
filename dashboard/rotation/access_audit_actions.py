"""Audit actions for persistent access. An item is recorded by its key, never by its URL."""

from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.audit.actions import AuditAction


class AccessAction(AuditAction):
    REMOVE = "access.remove", _("Removed persistent access")
    REVIEW = "access.review", _("Reviewed persistent access")
    WAIVE = "access.waive", _("Confirmed that the leaked token was always scoped")

    def format_value(self, value: Any) -> str:
        if self is not AccessAction.REVIEW:
            return super().format_value(value)
        parts = [gettext("Items kept: %(count)d") % {"count": len(value["kept"])}]
        if value["unchecked"]:
            parts.append(
                gettext("Not checked: %(kinds)s") % {"kinds": ", ".join(value["unchecked"])}
            )
        return " · ".join(parts)
