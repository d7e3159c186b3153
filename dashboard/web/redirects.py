"""Redirects and their target URLs."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, resolve_url
from django.urls import get_script_prefix
from django.utils.http import url_has_allowed_host_and_scheme
from django.views import i18n
from django_htmx.http import HttpResponseClientRedirect


def redirect_full_page(request: HttpRequest, to: str) -> HttpResponse:
    """Redirect the whole page. htmx would follow a 302 and swap the result into its target."""
    is_htmx = "HX-Request" in request.headers
    return HttpResponseClientRedirect(resolve_url(to)) if is_htmx else redirect(to)


def set_language(request: HttpRequest) -> HttpResponse:
    """Run Django's view, and correct its fallback redirect, which ignores a path prefix."""
    response = i18n.set_language(request)
    if response.get("Location") == "/":
        response["Location"] = get_script_prefix()
    return response


def get_safe_referer(request: HttpRequest) -> str:
    """Return the Referer header if it is on this host, or the overview's path otherwise."""
    referer = request.headers.get("Referer", "")
    is_safe = url_has_allowed_host_and_scheme(referer, request.get_host())
    return referer if is_safe else get_script_prefix()
