"""Formats incidents, their subjects and related audit entries for pages and alerts."""

from collections.abc import Mapping

from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.core import times
from dashboard.core.formatting import format_latency
from dashboard.incidents.models import CloseReason, Incident, IncidentState
from dashboard.incidents.report import IncidentReport
from dashboard.invites.models import Organization
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import Token
from dashboard.tokens.queries import get_limit_at
from dashboard.traffic.models.rollups import OVERFLOW_KEY
from dashboard.traffic.subjects import CODE_SUBJECT_CAUSES, PER_TOKEN_CAUSES

SHORT_FINGERPRINT_LENGTH = 4
_CAUSES_WITHOUT_DETAIL = (*PER_TOKEN_CAUSES, FailureCause.RUN_FAILED)


def format_subject(
    cause: str, subject: str, token: Token | None, organization_names: Mapping[str, str]
) -> str:
    """Return the display name of the token, trigger, app or organization that was affected."""
    if subject == OVERFLOW_KEY:
        return _("Multiple")
    if cause == FailureCause.WEBHOOK:
        return format_trigger_name(subject)
    if cause == FailureCause.APP_DAILY_RUNS:
        return _("App #%(id)s") % {"id": subject[:SHORT_FINGERPRINT_LENGTH]}
    if cause == FailureCause.INVITE_CAP:
        return organization_names.get(subject, subject)
    if token:
        return token.name
    return format_unattributed_name("" if cause in CODE_SUBJECT_CAUSES else subject)


def format_trigger_name(fingerprint: str) -> str:
    return _("Trigger #%(id)s") % {"id": fingerprint[:SHORT_FINGERPRINT_LENGTH]}


def format_unattributed_name(prefix: str) -> str:
    return _("Unattributed %(prefix)s…") % {"prefix": prefix} if prefix else _("Unattributed")


def format_incident_subject(incident: Incident, organization_names: Mapping[str, str]) -> str:
    if incident.token or (incident.subject and incident.cause not in CODE_SUBJECT_CAUSES):
        return format_subject(incident.cause, incident.subject, incident.token, organization_names)
    if incident.cause == FailureCause.INVALID_TOKEN:
        return _("Unknown token")
    is_about_tokens = incident.cause in (FailureCause.RUN_FAILED, FailureCause.HIGH_LATENCY)
    return _("Multiple tokens") if is_about_tokens else _("Multiple callers")


def format_title(report: IncidentReport) -> str:
    params = {"limit": _(report.definition.name), "subject": _format_report_subject(report)}
    return _("%(limit)s: %(subject)s") % params


def format_headline(report: IncidentReport) -> str:
    count, subject = report.count, _format_report_subject(report)
    if report.is_latency:
        return _("%(subject)s: p95 latency %(latency)s, usually %(baseline)s") % {
            "subject": subject,
            "latency": format_latency(report.latency.p95_ms),
            "baseline": format_latency(report.baseline_latency.p95_ms),
        }
    if report.is_run_failure:
        text = ngettext(
            "%(subject)s: %(count)s run failed", "%(subject)s: %(count)s runs failed", count
        )
    elif not report.incident.limit.is_limit:
        text = ngettext(
            "%(subject)s: %(count)s request failed", "%(subject)s: %(count)s requests failed", count
        )
    else:
        text = ngettext(
            "%(subject)s: %(count)s request rate limited",
            "%(subject)s: %(count)s requests rate limited",
            count,
        )
    return text % {"subject": subject, "count": number_format(count, force_grouping=True)}


def format_cause(report: IncidentReport) -> str:
    """Return the limit's name, followed by its size if that is known."""
    incident, limit = report.incident, report.definition
    size = _(limit.size) if limit.size else incident.route
    if not size and incident.cause == FailureCause.OUT_OF_CREDITS:
        size = report.code
    elif not size and incident.cause not in _CAUSES_WITHOUT_DETAIL and report.most_common_detail:
        size = _("mostly %(detail)s") % {"detail": report.most_common_detail}
    if report.token and incident.cause == FailureCause.TOKEN_BUDGET:
        size = _("%(limit)d/min") % {"limit": get_limit_at(report.token, report.last_at)}
    return f"{_(limit.name)} ({size})" if size else _(limit.name)


def format_state_detail(report: IncidentReport) -> str:
    """Return the explanation of `report.state`, or "" for an ongoing incident."""
    if report.closed_at:
        if report.is_latency and report.incident.close_reason == CloseReason.STOPPED:
            return _("Latency returned to its usual level.")
        return str(CloseReason(report.incident.close_reason).label)
    if since := report.unobserved_since:
        text = (
            _("Run history has not synced since %(time)s, so this may be ongoing.")
            if report.is_run_failure
            else _("No gateway has reported since %(time)s, so this may be ongoing.")
        )
        return text % {"time": times.format_time(since)}
    if report.state == IncidentState.UNOBSERVED and (since := report.masked_since):
        text = _("Requests have failed for another cause since %(time)s, so this may be ongoing.")
        return text % {"time": times.format_time(since)}
    if report.state == IncidentState.IDLE:
        text = (
            _("No rise in latency since %(time)s. Closes automatically if none follows.")
            if report.is_latency
            else _("No failures since %(time)s. Closes automatically if none follow.")
        )
        return text % {"time": times.format_time(report.last_at)}
    return ""


def format_change(entry: AuditEntry) -> str:
    [line] = format_audit_entries([entry])
    values = " → ".join(value for value in (line.old, line.new) if value)
    fields = "; ".join(f"{field.label}: {field.old} → {field.new}" for field in line.fields)
    text = f"{line.action} {fields or values}".strip()
    return _("%(change)s (failed)") % {"change": text} if entry.failure else text


def get_organization_names() -> dict[str, str]:
    return dict(Organization.objects.values_list("id", "name"))


def _format_report_subject(report: IncidentReport) -> str:
    is_organization = report.incident.cause == FailureCause.INVITE_CAP
    return format_incident_subject(
        report.incident, get_organization_names() if is_organization else {}
    )
