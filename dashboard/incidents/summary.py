"""Plain-text incident summaries for alerts and handoffs."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from dashboard.core import times
from dashboard.incidents.formatting import (
    format_cause,
    format_change,
    format_headline,
    format_state_detail,
)
from dashboard.incidents.report import IncidentReport
from dashboard.incidents.sanitization import neutralize_mentions, sanitize_summary_text

MAX_SUMMARY_CALLERS = 3


def format_details(report: IncidentReport) -> list[str]:
    """Return lines for the cause, period, top callers, recent changes and remedy."""
    period = " – ".join(map(times.format_timestamp, (report.incident.started_at, report.last_at)))
    callers = ", ".join(
        # A latency incident's counts cover whole hours, so they would change in a snapshot.
        caller.name if report.is_latency else f"{caller.name} ({caller.request_count})"
        for caller in report.callers[:MAX_SUMMARY_CALLERS]
    )
    lines = [
        _("Cause: %(limit)s") % {"limit": format_cause(report)},
        _("Period: %(period)s") % {"period": period},
        _("Top callers: %(callers)s") % {"callers": callers or "–"},
    ]
    for entry in reversed(report.recent_changes):
        params = {"time": times.format_timestamp(entry.at), "change": format_change(entry)}
        lines.append(_("Change at %(time)s: %(change)s") % params)
    if report.needs_action:
        lines.append(_("Action: %(remedy)s") % {"remedy": report.remedy.text})
    return lines


def format_summary(report: IncidentReport, *, link: str) -> str:
    """Return the sanitized summary. Notes are written by users, so their links are preserved."""
    notes = [_("Note by %(author)s: %(text)s") % vars(note) for note in report.notes]
    lines = map(sanitize_summary_text, _format_summary_lines(report))
    return "\n".join([*lines, *map(neutralize_mentions, notes), link])


def _format_summary_lines(report: IncidentReport) -> Iterator[str]:
    params = {"number": report.incident.pk, "headline": format_headline(report)}
    yield _("Incident %(number)d. %(headline)s") % params
    state = f"{report.state.label}. {format_state_detail(report)}"
    yield _("As of %(time)s: %(state)s") % {
        "time": times.format_timestamp(report.at),
        "state": state,
    }
    yield from format_details(report)
