"""Audit actions of alerts."""

from typing import Any

from django.utils.translation import gettext_lazy as _

from dashboard.alerts.models import AlertKind
from dashboard.audit.actions import AuditAction
from dashboard.incidents.models import Thresholds

SETTING_LABELS = {
    "min_failures": _("Minimum failed requests"),
    "min_duration_minutes": _("Minimum duration (minutes)"),
    "idle_timeout_minutes": _("Idle timeout (minutes)"),
    "near_percent": _("Usage threshold (%)"),
    "near_windows": _("Windows above the threshold"),
    "invites_left": _("Remaining invites threshold"),
    "source_timeout_minutes": _("Reporting timeout (minutes)"),
    "expiry_warning_days": _("Advance notice (days)"),
    "max_token_age_days": _("Maximum age (days)"),
    "language": _("Alert language"),
    "muted": _("Muted"),
}


def get_audit_key(setting_name: str) -> str:
    """Return the key of a setting in audit entries: its column name, which never changes."""
    return next(
        str(field.column) for field in Thresholds._meta.fields if field.name == setting_name
    )


class AlertAction(AuditAction):
    UPDATE_THRESHOLDS = "alerts.rules", _("Changed alert thresholds")
    ADD_DESTINATION = "alerts.add", _("Added an alert destination")
    REMOVE_DESTINATION = "alerts.remove", _("Removed an alert destination")
    SEND_TEST = "alerts.test", _("Sent a test alert")

    def format_value(self, value: Any) -> str:
        if self is not AlertAction.UPDATE_THRESHOLDS:
            return super().format_value(value)
        if "muted" in value:
            kinds = ", ".join(str(AlertKind(kind).label) for kind in value["muted"])
            value = {**value, "muted": kinds or "–"}
        labels = {get_audit_key(name): label for name, label in SETTING_LABELS.items()}
        return "; ".join(f"{labels[key]}: {setting}" for key, setting in value.items())
