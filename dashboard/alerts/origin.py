"""Identifies the installation in an alert, for a destination that several of them share."""

from django.conf import settings
from django.utils import translation
from django.utils.translation import gettext as _

from dashboard.account.models import Connection
from dashboard.alerts.models import Alert
from dashboard.incidents.sanitization import sanitize_alert_text


def add_origin(alert: Alert, language: str) -> Alert:
    """Prefix the title with the environment label, append the account, and return `alert`."""
    if settings.ENVIRONMENT_LABEL:
        alert.title = f"[{sanitize_alert_text(settings.ENVIRONMENT_LABEL)}] {alert.title}"
    if email := Connection.get_current().account_email:
        with translation.override(language):
            line = _("Nodaro account: %(email)s") % {"email": email}
        alert.body += f"\n{sanitize_alert_text(line)}"
    return alert
