"""Error pages for a disallowed host, a CSRF failure and a duplicate form submission."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from dashboard.web.redirects import get_safe_referer


def suppress_request_log(response: HttpResponse) -> HttpResponse:
    """Stop Django from logging a 5xx whose cause is logged elsewhere."""
    response._has_been_logged = True  # type: ignore[attr-defined]
    return response


def render_disallowed_host() -> HttpResponse:
    return HttpResponse(render_to_string("400_host.html"), status=400)


def render_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    # `reason` starts with the failed check, as in "Origin checking failed - …".
    is_origin_mismatch = reason.startswith(("Origin", "Referer"))
    context = {"is_origin_mismatch": is_origin_mismatch, "return_url": get_safe_referer(request)}
    return render(request, "403_csrf.html", context, status=403)


def render_duplicate_submission(request: HttpRequest) -> HttpResponse:
    content = render_to_string("409.html", {"return_url": get_safe_referer(request)})
    return HttpResponse(content, status=409)
