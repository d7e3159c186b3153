"""Views for the incident list and detail pages."""

from datetime import datetime
from functools import partial

from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.db.models import F
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_http_methods, require_safe

from dashboard.alerts.models import Destination
from dashboard.core import times
from dashboard.core.periods import MINUTE, round_down
from dashboard.diagnostics.advice import list_finding_advice
from dashboard.incidents import formatting
from dashboard.incidents.coverage import get_current_states
from dashboard.incidents.models import Incident, Thresholds
from dashboard.incidents.report import IncidentReport
from dashboard.incidents.services import add_note
from dashboard.incidents.summary import format_summary
from dashboard.status.sources import read_sources
from dashboard.traffic.queries.gateway_status import find_latest_request
from dashboard.web.access import AuthenticatedRequest, require_staff
from dashboard.web.incidents.chart import build_incident_chart
from dashboard.web.incidents.forms import NoteForm, SnapshotTimeForm
from dashboard.web.incidents.links import build_incident_log_url, build_snapshot_path
from dashboard.web.incidents.timeline import build_timeline

PAGE_SIZE = 25


@require_staff
@require_safe
def list_incidents(request: AuthenticatedRequest) -> HttpResponse:
    open_first = F("closed_at").desc(nulls_first=True)
    incidents = Incident.objects.select_related("token").order_by(open_first, "-started_at")
    page = Paginator(incidents, PAGE_SIZE).get_page(request.GET.get("page"))
    organization_names = formatting.get_organization_names()
    states = get_current_states(list(page))
    sources = read_sources()
    context = {
        "page": page,
        "rows": [
            (
                incident,
                formatting.format_incident_subject(incident, organization_names),
                states[incident.pk],
            )
            for incident in page
        ],
        "thresholds": Thresholds.get_current(),
        "has_destinations": Destination.objects.exists(),
        "has_traffic": find_latest_request() is not None,
        "sources": sources,  # Shared with the header, so that health is read once.
        "gateway": sources.gateway,
        "health": sources.health.health,
        "has_open_incident": incidents.filter(closed_at=None).exists(),
    }
    return render(request, "incidents/list.html", context)


@require_staff
@require_safe
def show_incident(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    """Render the incident, or its snapshot at the time given by `?at=`."""
    incident = _get_incident(pk)
    return _render_incident(
        request,
        IncidentReport(incident, snapshot_at=_parse_snapshot_time(request, incident)),
        NoteForm(),
    )


@require_staff
@require_http_methods(["GET", "HEAD", "POST"])
def create_note(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    """Add a note. A rejected one leaves this URL in the address bar, so a GET is redirected."""
    incident, form = _get_incident(pk), NoteForm(request.POST)
    detail_path = reverse("incidents:detail", args=[pk])
    if request.method != "POST":
        return redirect(detail_path)
    if form.call_service(partial(add_note, actor=request.actor, incident=incident)):
        return redirect(f"{detail_path}#note-saved")  # Tells note-draft.js to delete its draft.
    return _render_incident(request, IncidentReport(incident), form)


def _get_incident(pk: int) -> Incident:
    return get_object_or_404(Incident.objects.select_related("token"), pk=pk)


def _parse_snapshot_time(request: AuthenticatedRequest, incident: Incident) -> datetime | None:
    form = SnapshotTimeForm(request.GET)
    if not form.is_valid():
        raise BadRequest
    at: datetime | None = form.cleaned_data["at"]
    if at and at < incident.started_at:
        raise Http404
    return at if at and at <= timezone.now() and _has_complete_minute(incident, at) else None


def _has_complete_minute(incident: Incident, at: datetime) -> bool:
    """Return whether a snapshot at `at` counts any failure. It omits the current minute."""
    return round_down(at, MINUTE) > incident.started_at


def _render_incident(
    request: AuthenticatedRequest, report: IncidentReport, form: NoteForm
) -> HttpResponse:
    summary_report, summary_path = report, reverse("incidents:detail", args=[report.incident.pk])
    if _has_complete_minute(report.incident, report.at):
        if not report.is_snapshot:
            summary_report = IncidentReport(report.incident, snapshot_at=report.at)
        summary_path = build_snapshot_path(summary_report)
    context = {
        "incident": report.incident,
        "report": report,
        "title": formatting.format_title(report),
        "headline": formatting.format_headline(report),
        "cause": formatting.format_cause(report),
        "period": times.format_period(report.incident.started_at, report.last_at),
        "state_detail": formatting.format_state_detail(report),
        "last_change": formatting.format_change(report.recent_changes[0])
        if report.recent_changes
        else "",
        "chart": build_incident_chart(report),
        "timeline": build_timeline(report),
        "callers": [
            (caller, build_incident_log_url(report, caller)) for caller in report.top_callers
        ],
        "client_issues": list_finding_advice(
            tokens=report.tokens,
            addresses=[caller.address for caller in report.top_callers],
            since=report.incident.started_at,
            until=report.until,
        ),
        "log_url": build_incident_log_url(report),
        "summary": format_summary(summary_report, link=request.build_absolute_uri(summary_path)),
        "is_summary_snapshot": summary_report.is_snapshot,
        "form": form,
    }
    template = "incidents/detail.html#live" if request.htmx else "incidents/detail.html"
    return render(request, template, context)
