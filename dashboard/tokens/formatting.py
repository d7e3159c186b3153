"""Text about tokens that pages, errors and the audit log share."""

from collections.abc import Sized
from datetime import datetime

from django.utils.translation import gettext, ngettext

from dashboard.core import times


def format_scope(workflow_ids: Sized) -> str:
    if not (count := len(workflow_ids)):
        return gettext("Whole account")
    return ngettext("%(count)d workflow", "%(count)d workflows", count) % {"count": count}


def format_expiry(expires_at: datetime | None) -> str:
    return times.format_time(expires_at) if expires_at else gettext("No expiry")
