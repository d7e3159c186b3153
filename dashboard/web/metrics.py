"""The Prometheus scrape endpoint."""

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_safe
from prometheus_client.exposition import choose_encoder

from dashboard.status.metrics import MetricsCollector
from dashboard.web.access import allow_anonymous


@allow_anonymous
@require_safe
def export_metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_KEY:
        raise Http404
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not constant_time_compare(key.strip(), settings.METRICS_KEY):
        return HttpResponse(
            "Send TOKENDECK_METRICS_KEY as a bearer token.\n",
            content_type="text/plain",
            status=401,
            headers={"WWW-Authenticate": "Bearer"},
        )
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(MetricsCollector()), content_type=content_type)
