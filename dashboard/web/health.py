"""The health checks for load balancers and process managers."""

from django.db import Error, connection
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from dashboard.status import readiness
from dashboard.web.access import allow_anonymous
from dashboard.web.error_views import suppress_request_log


@allow_anonymous
@require_safe
def check_health(request: HttpRequest) -> HttpResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except Error:
        return HttpResponse("database unreachable\n", content_type="text/plain", status=503)
    return HttpResponse("ok\n", content_type="text/plain")


@allow_anonymous
@require_safe
def check_readiness(request: HttpRequest) -> HttpResponse:
    """Report the monitor's latest result, without using the database."""
    if not readiness.monitor.is_running:
        return _render_not_ready("starting or draining")
    if fault := readiness.monitor.get_fault():
        return _render_not_ready(fault.code)
    return HttpResponse("ok\n", content_type="text/plain")


def _render_not_ready(cause: str) -> HttpResponse:
    return suppress_request_log(HttpResponse(f"{cause}\n", content_type="text/plain", status=503))
