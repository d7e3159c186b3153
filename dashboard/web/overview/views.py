"""The overview page, and the polling endpoints for its panels and the page header."""

import threading
from functools import wraps

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from dashboard.status.overview import read_overview
from dashboard.web.access import AuthenticatedRequest, ViewFunction, require_staff
from dashboard.web.overview.panels import PanelCache, build_panels_context

# Recording a request takes up to 0.45 s, so either TTL displays it within 1.5 s. Polls are most of
# the cost of many viewers, so the TTL is longer under high load.
_panel_cache = PanelCache(ttl_seconds=0.5, high_load_ttl_seconds=0.8)


def _serialize_requests(view: ViewFunction) -> ViewFunction:
    """Run `view` under a lock, which guards `_panel_cache`.

    The lock covers authentication too, because concurrent threads would only contend for CPU.
    """
    lock = threading.Lock()

    @wraps(view)
    def call_with_lock(request: AuthenticatedRequest) -> HttpResponseBase:
        with lock:
            return view(request)

    return call_with_lock


@require_staff
@require_safe
def show_overview(request: AuthenticatedRequest) -> HttpResponse:
    context = build_panels_context(read_overview(), is_admin=request.user.is_admin)
    return render(request, "overview/page.html", context)


@_serialize_requests
@require_staff
@require_safe
def poll_panels(request: AuthenticatedRequest) -> HttpResponse:
    # A browser sends no-cache after its own write, so that cached HTML does not hide the change.
    force_refresh = request.headers.get("Cache-Control") == "no-cache"
    html = _panel_cache.render_panels(is_admin=request.user.is_admin, force_refresh=force_refresh)
    return HttpResponse(html, headers={"Poll-After": f"{_panel_cache.remaining_seconds:.3f}"})


@require_staff
@require_safe
def poll_sources(request: AuthenticatedRequest) -> HttpResponse:
    return render(request, "overview/sources_poll.html")
