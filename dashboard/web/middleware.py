"""Middleware for proxy headers, cache control and the viewer's time zone."""

from collections.abc import Callable
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from dashboard.core.proxies import get_client_ip
from dashboard.web.error_views import render_disallowed_host

type RequestHandler = Callable[[HttpRequest], HttpResponse]

# Load balancers and Prometheus reach each replica directly, with an arbitrary Host header.
ANY_HOST_PATHS = {"/healthz", "/readyz", "/metrics"}


def apply_proxy_headers(get_response: RequestHandler) -> RequestHandler:
    """Restore the client IP address, scheme and host behind a reverse proxy."""

    def middleware(request: HttpRequest) -> HttpResponse:
        meta = request.META
        meta["REMOTE_ADDR"] = get_client_ip(
            meta["REMOTE_ADDR"],
            request.headers.get("X-Forwarded-For", ""),
            settings.TRUSTED_PROXIES,
        )
        scheme, host, *_ = urlsplit(settings.PUBLIC_URL)
        if scheme == "https":  # A proxy terminated TLS and may forward any Host header.
            meta.update({"wsgi.url_scheme": scheme, "HTTP_HOST": host})
        elif request.path_info in ANY_HOST_PATHS:
            meta["HTTP_HOST"] = "localhost"
        try:
            request.get_host()
        except DisallowedHost:
            return render_disallowed_host()
        return get_response(request)

    return middleware


def disable_caching(get_response: RequestHandler) -> RequestHandler:
    """Default to `no-store`, so that Back shows neither a secret nor a page after sign-out."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.setdefault("Cache-Control", "no-store")
        return response

    return middleware


def prefers_utc(request: HttpRequest) -> bool:
    return request.COOKIES.get("tokendeck_clock") == "utc"


def activate_viewer_time_zone(get_response: RequestHandler) -> RequestHandler:
    """Activate the viewer's time zone, or UTC if they chose it. page.js sets both cookies."""
    known_zones = available_timezones()

    def middleware(request: HttpRequest) -> HttpResponse:
        zone = request.COOKIES.get("tokendeck_zone")
        is_local = zone in known_zones and not prefers_utc(request)
        with timezone.override(zone if is_local else "UTC"):
            return get_response(request)

    return middleware
