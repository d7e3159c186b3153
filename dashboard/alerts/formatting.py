"""Formats each `AlertEvent` as a title, a body and the path of a page."""

from functools import singledispatch
from typing import NamedTuple

from django.utils import translation
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboard.alerts import events, paths
from dashboard.alerts.models import Alert, AlertSeverity
from dashboard.core import times
from dashboard.incidents.formatting import format_headline, format_state_detail
from dashboard.incidents.models import CloseReason
from dashboard.incidents.report import IncidentReport
from dashboard.incidents.sanitization import sanitize_alert_text
from dashboard.incidents.summary import format_details


class AlertContent(NamedTuple):
    title: str
    lines: list[str]
    path: str = paths.OVERVIEW_PATH


def build_alert(event: events.AlertEvent, language: str) -> Alert:
    """Return an unsaved alert for `event`, with sanitized text in `language`."""
    with translation.override(language):
        content = _format_event(event)
    return Alert(
        topic=event.topic,
        kind=event.kind,
        severity=event.severity,
        title=sanitize_alert_text(content.title),
        body="\n".join(map(sanitize_alert_text, content.lines)),
        path=content.path,
    )


def build_test_alert(language: str) -> Alert:
    with translation.override(language):
        return Alert(
            topic="test",
            severity=AlertSeverity.INFO,
            title=_("Test alert from Tokendeck"),
            body=_("Alerts will be delivered to this destination."),
            path=paths.INCIDENT_LIST_PATH,
        )


@singledispatch
def _format_event(event: events.AlertEvent) -> AlertContent:
    raise TypeError(f"No formatter is registered for {type(event).__name__}.")


@_format_event.register
def _format_incident_event(event: events.IncidentEvent) -> AlertContent:
    incident, report = event.incident, IncidentReport(event.incident)
    lines = format_details(report)
    if isinstance(event, events.IncidentOpened):
        title = _("Incident %(number)d opened. %(headline)s")
    else:
        lines.insert(0, format_state_detail(report))
        if incident.close_reason == CloseReason.UNOBSERVED:
            title = _("Incident %(number)d is no longer observed. %(headline)s")
        else:
            title = _("Incident %(number)d closed. %(headline)s")
    params = {"number": incident.pk, "headline": format_headline(report)}
    return AlertContent(title % params, lines, paths.get_incident_path(incident.pk))


@_format_event.register
def _format_near_limit(event: events.TokenNearLimit) -> AlertContent:
    token = event.token
    text = ngettext(
        "Used at least %(used)d of %(limit)d requests/min in %(count)d recent window.",
        "Used at least %(used)d of %(limit)d requests/min in %(count)d recent windows.",
        event.window_count,
    )
    lines = [
        text % {"used": event.min_usage, "limit": token.rate_limit, "count": event.window_count}
    ]
    if (event.recommended_limit or 0) > token.rate_limit:
        lines.append(_("Recommended limit: %(limit)d/min.") % {"limit": event.recommended_limit})
    title = _("%(token)s is near its limit") % {"token": token.name}
    return AlertContent(title, lines, paths.get_token_path(token.pk))


@_format_event.register
def _format_invites_low(event: events.InvitesLow) -> AlertContent:
    text = _("About %(remaining)d of %(cap)d invites remain (estimated).")
    lines = [text % {"remaining": event.remaining, "cap": event.daily_cap}]
    if release_at := event.next_release_at:
        lines.append(
            _("More become available at %(time)s.") % {"time": times.format_timestamp(release_at)}
        )
    title = _("%(organization)s is low on invites") % {"organization": event.organization_name}
    return AlertContent(title, lines)


@_format_event.register
def _format_source_stale(event: events.SourceStale) -> AlertContent:
    match event.source:
        case events.MonitoredSource.GATEWAY:
            title = _("The gateway is not reporting")
            impact = _("Usage and 429s are not observed, and gateway clients may be failing.")
        case events.MonitoredSource.NODARO:
            title = _("Nodaro is not responding")
            impact = _("Tokens, limits and invites are not being updated.")
        case events.MonitoredSource.RUN_HISTORY:
            title = _("Run history is not syncing")
            impact = _("Runs that bypass the gateway are not being counted.")
    last_seen = _("Last seen at %(time)s.") % {"time": times.format_timestamp(event.last_seen_at)}
    return AlertContent(title, [last_seen, str(event.error or impact)])


@_format_event.register
def _format_reconnect_required(event: events.ReconnectRequired) -> AlertContent:
    return AlertContent(
        _("The Nodaro login must be reconnected"),
        [_("Tokens cannot be changed until an admin reconnects. The gateway is unaffected.")],
        paths.CONNECTION_PATH,
    )


@_format_event.register
def _format_retired_token_accepted(event: events.RetiredTokenAccepted) -> AlertContent:
    text = _("Nodaro accepted this token at %(time)s, after revocation should have applied.")
    return AlertContent(
        _("%(token)s is revoked but still accepted") % {"token": event.token.label},
        [text % {"time": times.format_timestamp(event.accepted_at)}],
        paths.get_token_path(event.token.pk),
    )


@_format_event.register
def _format_token_expiry(event: events.TokenExpiryEvent) -> AlertContent:
    token = event.token
    if isinstance(event, events.TokenExpiring):
        title = _("%(token)s expires soon")
        text = _("Tokendeck will disable it at %(time)s. Replace it or move its expiry first.")
    elif isinstance(event, events.ExpiredTokenDisabled):
        title = _("%(token)s expired and was disabled")
        text = _("It expired at %(time)s. Any caller that still uses it will fail.")
    else:
        title = _("%(token)s expired but is still active")
        text = _("It expired at %(time)s, and Tokendeck has not been able to disable it yet.")
    lines = [text % {"time": times.format_timestamp(event.expires_at)}]
    if token.is_active and token.expiry_failure:
        lines.append(str(token.expiry_failure))
    return AlertContent(title % {"token": token.label}, lines, paths.get_token_path(token.pk))


@_format_event.register
def _format_token_too_old(event: events.TokenTooOld) -> AlertContent:
    token, days = event.token, event.max_age_days
    title = ngettext(
        "%(token)s is over %(count)d day old", "%(token)s is over %(count)d days old", days
    )
    text = _("It was created on %(date)s. Rotate it to replace its secret.")
    return AlertContent(
        title % {"token": token.label, "count": days},
        [text % {"date": times.format_date(token.created_at)}],
        paths.get_token_path(token.pk),
    )


@_format_event.register
def _format_condition_resolved(event: events.ConditionResolved) -> AlertContent:
    title = _("Resolved: %(title)s") % {"title": event.condition.title}
    return AlertContent(title, [_("The condition has cleared.")])
