"""Responses that render or redirect to a rotation's detail page."""

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import replace_url

from dashboard.account.models import Connection
from dashboard.core.errors import TokendeckError, serialize_error
from dashboard.rotation import migration_status
from dashboard.rotation.errors import ScopeRequiredError
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.state_machine import reload_rotation
from dashboard.web.access import AuthenticatedRequest
from dashboard.web.redirects import redirect_full_page
from dashboard.web.rotation.forms import RevealSecretForm, RevealSecretWithScopeForm
from dashboard.web.rotation.panels import InheritedSettingsPanel, TokenActivityPanel
from dashboard.web.rotation.progress import DisableReadiness, RotationProgress


def render_rotation(
    request: AuthenticatedRequest,
    rotation: Rotation,
    *,
    secret: str = "",
    form: RevealSecretForm | None = None,
) -> HttpResponse:
    if form is None and rotation.stage == RotationStage.CREATE:
        form = build_reveal_form(rotation)
    context = {
        "rotation": rotation,
        "stage": rotation.stage,
        "old": rotation.old,
        "new": rotation.successor,
        "secret": secret,
        "form": form,
        "progress": RotationProgress(rotation),
        "DisableReadiness": DisableReadiness,
        "inherited": InheritedSettingsPanel(
            rotation.successor or rotation.old, rotation.stays_disabled
        ),
        "activity": TokenActivityPanel(
            rotation.old, rotation.started_at - migration_status.CALLER_LOOKBACK
        ),
        "connection": Connection.get_current(),
    }
    template = "rotation/leak_detail.html" if rotation.is_leak else "rotation/detail.html"
    response = render(request, template, context)
    if request.method == "POST":
        return replace_url(response, _get_detail_url(rotation))
    return response


def redirect_to_rotation(
    request: AuthenticatedRequest, rotation: Rotation, error: TokendeckError | None = None
) -> HttpResponse:
    """Redirect to the rotation's page, and flash `error` unless that page displays it."""
    if error and not _is_displayed_on_page(rotation, error):
        messages.error(request, str(error))
    return redirect_full_page(request, _get_detail_url(rotation))


def build_reveal_form(rotation: Rotation, data: QueryDict | None = None) -> RevealSecretForm:
    if rotation.needs_scope and not rotation.successor:
        form: RevealSecretForm = RevealSecretWithScopeForm(
            data, rotated_token=rotation.old, scope=[]
        )
    else:
        form = RevealSecretForm(data, rotated_token=rotation.old)
    if rotation.successor or (rotation.is_leak and not rotation.old.is_deleted):
        form.fields.pop("token_to_delete", None)  # The rotation frees its own slot.
    return form


def _is_displayed_on_page(rotation: Rotation, error: TokendeckError) -> bool:
    if isinstance(error, ScopeRequiredError):
        return True
    reload_rotation(rotation)
    if rotation.ended_at or not rotation.failure:
        return False
    return serialize_error(error) == serialize_error(rotation.failure)


def _get_detail_url(rotation: Rotation) -> str:
    return reverse("rotation:detail", args=[rotation.pk])
