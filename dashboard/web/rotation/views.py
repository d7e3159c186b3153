"""The rotation list, the detail page, and the actions on that page."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.exceptions import BadRequest
from django.forms import Form
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_POST, require_safe

from dashboard.core.errors import TokendeckError
from dashboard.rotation import services
from dashboard.rotation.models import Rotation
from dashboard.web.access import (
    AuthenticatedRequest,
    require_admin,
    require_recent_sign_in,
    require_staff,
)
from dashboard.web.rotation.forms import ConfirmDeliveryForm, ResolveAccessForm, ScheduleDisableForm
from dashboard.web.rotation.responses import (
    build_reveal_form,
    redirect_to_rotation,
    render_rotation,
)

MAX_ENDED_ROTATIONS = 50


@require_staff
@require_safe
def list_rotations(request: AuthenticatedRequest) -> HttpResponse:
    ended = Rotation.objects.exclude(ended_at=None).select_related("old", "new")
    rotations = [*Rotation.objects.in_progress(), *ended[:MAX_ENDED_ROTATIONS]]
    return render(request, "rotation/list.html", {"rotations": rotations})


@require_staff
@require_safe
def show_rotation(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    return render_rotation(
        request, get_object_or_404(Rotation.objects.select_related("old", "new"), pk=pk)
    )


@require_admin
@require_recent_sign_in
@require_POST
def reveal_secret(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    rotation = get_object_or_404(Rotation, pk=pk)
    form = build_reveal_form(rotation, request.POST)
    if not form.is_valid():
        return render_rotation(request, rotation, form=form)
    try:
        secret = services.reveal_successor(
            rotation=rotation,
            replaced_token_id=form.cleaned_data["replaced_token_id"],
            workflow_ids=form.cleaned_data.get("workflow_ids"),
            token_to_delete=form.cleaned_data.get("token_to_delete"),
            actor=request.actor,
        )
    except TokendeckError as error:
        return redirect_to_rotation(request, rotation, error)
    return render_rotation(request, rotation, secret=secret)


@require_admin
@require_POST
def confirm_delivery(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token_id = _get_cleaned_data(ConfirmDeliveryForm(request.POST))["expected_token_id"]
    return _run_action(
        request,
        pk,
        lambda rotation, actor: services.confirm_delivery(
            rotation=rotation, expected_token_id=token_id, actor=actor
        ),
    )


@require_admin
@require_POST
def schedule_disable(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    idle_timeout = _get_cleaned_data(ScheduleDisableForm(request.POST))["seconds"]
    return _run_action(
        request,
        pk,
        lambda rotation, actor: services.schedule_disable(
            rotation=rotation, idle_timeout=idle_timeout, actor=actor
        ),
    )


@require_admin
@require_POST
def disable_old_token(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    return _run_action(request, pk, services.disable_old_token)


@require_admin
@require_POST
def enable_old_token(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    return _run_action(request, pk, services.enable_old_token)


@require_admin
@require_recent_sign_in
@require_POST
def finish_rotation(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    return _run_action(request, pk, services.finish_rotation)


@require_admin
@require_recent_sign_in
@require_POST
def undo_rotation(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    return _run_action(request, pk, services.undo_rotation)


@require_admin
@require_POST
def resolve_access_conflicts(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    choice = _get_cleaned_data(ResolveAccessForm(request.POST))
    return _run_action(request, pk, partial(services.resolve_access_conflicts, **choice))


def _run_action(
    request: AuthenticatedRequest, pk: int, action: Callable[..., None]
) -> HttpResponse:
    rotation = get_object_or_404(Rotation, pk=pk)
    try:
        action(rotation=rotation, actor=request.actor)
    except TokendeckError as error:
        return redirect_to_rotation(request, rotation, error)
    return redirect_to_rotation(request, rotation)


def _get_cleaned_data(form: Form) -> dict[str, Any]:
    """Return the cleaned data of a form with no free-text input, or raise `BadRequest`."""
    if not form.is_valid():
        raise BadRequest
    return form.cleaned_data
