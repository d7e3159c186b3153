"""Views for alert destinations, thresholds and recent deliveries."""

from functools import partial

from django.contrib import messages
from django.db.models import Count, Max, Prefetch, Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.alerts import services
from dashboard.alerts.models import Alert, Delivery, Destination
from dashboard.core.errors import TokendeckError
from dashboard.incidents.models import Thresholds
from dashboard.web.access import AuthenticatedRequest, require_admin, require_recent_sign_in
from dashboard.web.alerts.forms import DestinationForm, ThresholdsForm

MAX_RECENT_ALERTS = 20


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def manage_destinations(request: AuthenticatedRequest) -> HttpResponse:
    form = DestinationForm(request.POST if request.method == "POST" else None)
    if form.call_service(partial(services.add_destination, actor=request.actor)):
        messages.success(request, _("Destination added. Send a test alert to verify it."))
        return redirect("alerts:destinations")
    destinations = Destination.objects.order_by("pk").values("pk", "name", "service")
    deliveries = Delivery.objects.select_related("destination").defer("destination__address")
    alerts = Alert.objects.prefetch_related(Prefetch("deliveries", deliveries))
    context = {
        "form": form,
        "destinations": destinations.annotate(
            sent_at=Max("deliveries__sent_at"),
            pending_count=Count("deliveries", filter=Q(deliveries__due_at__isnull=False)),
        ),
        "alerts": alerts.order_by("-at", "-pk")[:MAX_RECENT_ALERTS],
    }
    return render(request, "alerts/destinations.html", context)


@require_admin
@require_POST
def send_test_alert(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    destination = get_object_or_404(Destination, pk=pk)
    try:
        services.send_test_alert(actor=request.actor, destination=destination)
    except TokendeckError as error:
        text = _("Test alert to %(name)s failed. %(error)s")
        messages.error(request, text % {"name": destination.name, "error": error})
    else:
        messages.success(request, _("Test alert sent to %(name)s.") % {"name": destination.name})
    return redirect("alerts:destinations")


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def remove_destination(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    # Back after the removal reloads this page.
    if destination := Destination.objects.filter(pk=pk).first():
        if request.method == "GET":
            return render(request, "alerts/remove.html", {"destination": destination})
        services.remove_destination(actor=request.actor, destination=destination)
        messages.success(request, _("Removed %(name)s.") % {"name": destination.name})
    return redirect("alerts:destinations")


@require_admin
@require_http_methods(["GET", "POST"])
def edit_thresholds(request: AuthenticatedRequest) -> HttpResponse:
    form = (
        ThresholdsForm(request.POST)
        if request.method == "POST"
        else ThresholdsForm.from_thresholds(Thresholds.get_current())
    )
    if form.call_service(partial(services.update_thresholds, actor=request.actor)):
        messages.success(request, _("Thresholds saved."))
        return redirect("alerts:thresholds")
    return render(request, "alerts/thresholds.html", {"form": form})
