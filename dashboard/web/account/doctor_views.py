"""The checks on the Connection page."""

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods

from dashboard.account.models import Connection
from dashboard.doctor.formatting import format_report, format_results
from dashboard.doctor.runner import run_checks
from dashboard.web.access import AuthenticatedRequest, require_admin


@require_admin
@require_http_methods(["GET", "POST"])
def run_connection_checks(request: AuthenticatedRequest) -> HttpResponse:
    if request.method == "GET":
        return redirect("account:connection")
    report = run_checks()
    context = {
        "connection": Connection.get_current(),
        "checked_at": report.checked_at,
        "rows": format_results(report),
        "report_text": format_report(report),
    }
    template = "connection/checks.html#results" if request.htmx else "connection/connection.html"
    return render(request, template, context)
