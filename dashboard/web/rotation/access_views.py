"""The persistent access panel of a leak. Unlike other pages, it calls Nodaro."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.core.errors import TokendeckError
from dashboard.rotation.models import Rotation
from dashboard.rotation.persistent_access import formatting, services
from dashboard.rotation.persistent_access.inventory import AccessInventory, fetch_inventory
from dashboard.web.access import (
    AuthenticatedRequest,
    require_admin,
    require_recent_sign_in,
    require_staff,
)
from dashboard.web.rotation.responses import redirect_to_rotation


@require_staff
@require_safe
def show_access(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    rotation = get_object_or_404(Rotation.objects.select_related("old"), pk=pk)
    if not rotation.is_leak:
        return redirect_to_rotation(request, rotation)
    return _render_inventory(request, rotation, fetch_inventory())


@require_admin
@require_recent_sign_in
@require_POST
def remove_access(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    rotation = _get_leak(pk)
    inventory = fetch_inventory()  # Before the removal, to name the items in the outcomes.
    try:
        results = services.remove_access(
            rotation=rotation, keys=request.POST.getlist("keys"), actor=request.actor
        )
    except TokendeckError as error:
        return _render_inventory(request, rotation, inventory, error=error)
    items = inventory.items
    outcomes = [
        (items.get(result.key), result, formatting.format_removal(result)) for result in results
    ]
    remaining = inventory.exclude_keys({result.key for result in results if result.is_absent})
    return _render_inventory(request, rotation, remaining, outcomes=outcomes)


@require_admin
@require_POST
def review_access(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    rotation = _get_leak(pk)
    try:
        inventory = services.record_review(
            rotation=rotation,
            seen_keys=request.POST.get("seen_keys", "").split(),
            accept_unchecked="accept_unchecked" in request.POST,
            actor=request.actor,
        )
    except TokendeckError as error:
        return _render_inventory(request, rotation, fetch_inventory(), error=error)
    return _render_inventory(request, rotation, inventory, is_review_recorded=True)


def _get_leak(pk: int) -> Rotation:
    return get_object_or_404(Rotation.objects.select_related("old"), pk=pk, is_leak=True)


def _render_inventory(
    request: AuthenticatedRequest, rotation: Rotation, inventory: AccessInventory, **extra: object
) -> HttpResponse:
    context = {
        "rotation": rotation,
        "inventory": inventory,
        "keys": list(inventory.items),
        "listings": formatting.format_inventory(inventory, rotation.old),
        "unlisted_note": formatting.UNLISTED_ACCESS_NOTE,
    }
    template = "inventory.html" if request.htmx else "page.html"
    return render(request, f"rotation/access/{template}", context | extra)
