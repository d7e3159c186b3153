"""The Limits page and its polling endpoint."""

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.diagnostics.advice import list_finding_advice
from dashboard.nodaro.limits import LIMITS, FailureCause
from dashboard.nodaro.size_limits import SIZE_LIMITS
from dashboard.status.diagnosis import diagnose_limits
from dashboard.status.limits import read_limits_report
from dashboard.status.overview import read_overview
from dashboard.web.access import AuthenticatedRequest, require_staff
from dashboard.web.limits.reference import search_limits
from dashboard.web.overview.panels import format_latest_gaps

# The other limits are collapsed unless they have an open window or a 429 in the past hour.
ALWAYS_VISIBLE_CAUSES = (FailureCause.TOKEN_BUDGET, FailureCause.WEBHOOK, FailureCause.INVITE_CAP)
MAX_QUERY_LENGTH = 200


@require_staff
@require_safe
def show_limits(request: AuthenticatedRequest) -> HttpResponse:
    query = request.GET.get("q", "").strip()[:MAX_QUERY_LENGTH]
    context = {"query": query, "reference": search_limits(query), "limit_count": len(LIMITS)}
    if request.headers.get("HX-Request") and "q" in request.GET:
        return render(request, "limits/reference.html#results", context)
    return render(
        request, "limits/page.html", {**_build_live_context(), **context, "sizes": SIZE_LIMITS}
    )


@require_staff
@require_safe
def poll_limits(request: AuthenticatedRequest) -> HttpResponse:
    return render(request, "limits/page.html#poll", _build_live_context())


def _build_live_context() -> dict[str, object]:
    overview = read_overview()
    report = read_limits_report(overview)
    visible_rows = [
        row
        for row in report.limit_rows
        if row.failures or row.meters or row.limit.cause in ALWAYS_VISIBLE_CAUSES
    ]
    visible_rows.sort(
        key=lambda row: (
            not row.is_ongoing,
            not row.failures,
            row.limit.cause not in ALWAYS_VISIBLE_CAUSES,
        )
    )
    return {
        "report": report,
        "visible_rows": visible_rows,
        "collapsed_rows": [row for row in report.limit_rows if row not in visible_rows],
        "error_rows": sorted(
            report.non_limit_rows, key=lambda row: (not row.is_ongoing, not row.failures)
        ),
        "sources": overview.sources,
        "verdict": diagnose_limits(report),
        "gaps": format_latest_gaps(overview),
        "client_issues": list_finding_advice(),
    }
