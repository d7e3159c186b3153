"""The routes that the request log's filter suggests."""

from collections.abc import Iterable
from datetime import timedelta

from django.db.models import Sum
from django.utils import timezone

from dashboard.core.periods import HOUR
from dashboard.nodaro.budget import COUNTED_ROUTES
from dashboard.traffic.models import RouteRollup
from dashboard.traffic.models.rollups import OVERFLOW_KEY, UNATTRIBUTED_TOKEN_ID

MAX_OBSERVED_ROUTES = 40
OBSERVED_PERIOD = timedelta(days=1)


def list_route_suggestions(token_ids: Iterable[int]) -> list[str]:
    """Return the busiest routes of `OBSERVED_PERIOD` and those that spend budget, sorted."""
    busiest_routes = (
        RouteRollup.objects.filter(
            step=HOUR,
            token_id__in=[UNATTRIBUTED_TOKEN_ID, *token_ids],
            start__gte=timezone.now() - OBSERVED_PERIOD,
        )
        .exclude(route=OVERFLOW_KEY)
        .values_list("route")
        .annotate(request_count=Sum("requests"))
        .order_by("-request_count", "route")[:MAX_OBSERVED_ROUTES]
    )
    return sorted({route for route, _ in busiest_routes} | {route for _, route in COUNTED_ROUTES})
