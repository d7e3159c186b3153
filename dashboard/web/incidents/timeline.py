"""The chronological events before and during an incident."""

from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from django.utils.translation import gettext as _

from dashboard.audit.formatting import FormattedAuditEntry, format_audit_entries
from dashboard.incidents.formatting import format_state_detail
from dashboard.incidents.models import IncidentState, Note
from dashboard.incidents.report import IncidentReport
from dashboard.status.formatting import format_gap


class TimelineEvent(NamedTuple):
    at: datetime
    text: str = ""
    tone: str = ""
    change: FormattedAuditEntry | None = None
    note: Note | None = None


def build_timeline(report: IncidentReport) -> list[TimelineEvent]:
    return sorted(_generate_events(report), key=attrgetter("at"))


def _generate_events(report: IncidentReport) -> Iterator[TimelineEvent]:
    for change in format_audit_entries(reversed(report.changes_before)):
        yield TimelineEvent(change.entry.at, tone="info", change=change)
    yield TimelineEvent(report.incident.started_at, _("Incident opened"), "bad")
    for change in format_audit_entries(reversed(report.changes_during)):
        yield TimelineEvent(change.entry.at, tone="info", change=change)
    for gap in report.gaps:
        yield TimelineEvent(gap.start, format_gap(gap), "warn")
    for period in report.masked_periods:
        yield TimelineEvent(period.start, _("Other failures began to mask this cause"), "warn")
    for note in report.notes:
        yield TimelineEvent(note.at, note=note)
    if report.state != IncidentState.ONGOING:
        text = _("Last slow minute") if report.is_latency else _("Last observed failure")
        yield TimelineEvent(report.last_at, text, "bad")
    if report.closed_at:
        yield TimelineEvent(report.closed_at, format_state_detail(report), report.state.tone)
