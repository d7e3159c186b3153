"""Context processors for the base templates."""

from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from dashboard.core.config import LOOPBACK_HOSTS
from dashboard.status.sources import read_sources
from dashboard.web.middleware import prefers_utc


def get_layout_context(request: HttpRequest) -> dict[str, object]:
    return {
        "environment_label": settings.ENVIRONMENT_LABEL,
        "has_public_url": urlsplit(settings.PUBLIC_URL).hostname not in {None, *LOOPBACK_HOSTS},
        "prefers_utc": prefers_utc(request),
        "sources": SimpleLazyObject(read_sources),
    }


def get_single_sign_on_context(request: HttpRequest) -> dict[str, bool]:
    return {"has_single_sign_on": bool(settings.OIDC_ISSUER)}
