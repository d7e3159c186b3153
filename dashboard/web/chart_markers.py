"""Chart markers for token changes."""

from collections.abc import Collection
from datetime import datetime

from django.utils.translation import gettext as _

from dashboard.audit.formatting import FormattedAuditEntry, format_audit_entries
from dashboard.tokens.audit_actions import TokenAction
from dashboard.tokens.models import Token
from dashboard.tokens.queries import get_token_audit_entries
from dashboard.tuning.audit_actions import RaiseAction
from dashboard.web.charts import ChartMarker

MAX_MARKERS = 40
# These actions do not affect traffic.
EXCLUDED_ACTIONS = (TokenAction.RENAME, TokenAction.NOTES, *RaiseAction)


def build_change_markers(
    tokens: Collection[Token], *, since: datetime, until: datetime
) -> list[ChartMarker]:
    """Return markers for the period's latest changes, with token names if those differ."""
    names = {token.nodaro_id: token.name for token in tokens}
    entries = get_token_audit_entries(tokens).filter(at__range=(since, until), failure="")
    markers = []
    for formatted_entry in format_audit_entries(
        entries.exclude(action__in=EXCLUDED_ACTIONS)[:MAX_MARKERS]
    ):
        label = _format_label(formatted_entry)
        if len({*names.values()}) > 1:
            label = f"{names[formatted_entry.entry.subject_id]}: {label}"
        markers.append(ChartMarker(formatted_entry.entry.at, label))
    return markers


def _format_label(formatted_entry: FormattedAuditEntry) -> str:
    if formatted_entry.entry.action == TokenAction.LIMIT:
        return _("Limit %(old)s → %(new)s") % {
            "old": formatted_entry.old,
            "new": formatted_entry.new,
        }
    return formatted_entry.action
