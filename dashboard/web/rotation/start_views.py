"""Views that start a rotation. The new secret appears only in their response."""

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods

from dashboard.core.errors import TokendeckError
from dashboard.rotation import containment
from dashboard.rotation.errors import (
    AlreadyRotatingError,
    LeakNotContainedError,
    LeakNotRecordedError,
)
from dashboard.rotation.leaks import find_leak_candidates
from dashboard.rotation.migration_status import CALLER_LOOKBACK
from dashboard.rotation.models import Rotation
from dashboard.rotation.services import report_leak, reveal_successor, start_rotation
from dashboard.tokens.models import Token
from dashboard.tokens.queries import is_at_token_quota
from dashboard.users.reauthentication import is_recently_authenticated
from dashboard.web.access import AuthenticatedRequest, require_admin, require_recent_sign_in
from dashboard.web.rotation.forms import LeakSearchForm, StartRotationForm
from dashboard.web.rotation.panels import InheritedSettingsPanel, TokenActivityPanel
from dashboard.web.rotation.responses import redirect_to_rotation, render_rotation
from dashboard.web.tokens.forms import ReasonForm


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def start_planned_rotation(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    is_post = request.method == "POST"
    if current := Rotation.objects.in_progress().for_tokens(token).first():
        conflict = AlreadyRotatingError.from_rotation(current) if is_post else None
        return redirect_to_rotation(request, current, conflict)
    form = StartRotationForm(request.POST if is_post else None, rotated_token=token)
    if form.is_valid():
        try:
            rotation = start_rotation(
                token=token,
                token_to_delete=form.cleaned_data.get("token_to_delete"),
                actor=request.actor,
                reason=form.cleaned_data["reason"],
            )
        except AlreadyRotatingError as error:
            return redirect_to_rotation(request, Rotation.objects.get(pk=error.rotation_id), error)
        except TokendeckError as error:
            # Rebuild the form: the last slot may have been taken since it was validated.
            form = StartRotationForm(request.POST, rotated_token=token)
            if form.is_valid():
                form.add_error(None, str(error))
        else:
            return _render_new_secret(request, rotation)
    return render(request, "rotation/start.html", {"form": form, **_build_token_context(token)})


@require_admin
@sensitive_post_parameters()
@require_http_methods(["GET", "POST"])
def search_leaked_token(request: AuthenticatedRequest) -> HttpResponse:
    form = LeakSearchForm(request.POST if request.method == "POST" else None)
    candidates = []
    if form.is_valid():
        try:
            candidates = find_leak_candidates(form.cleaned_data["text"])
        except TokendeckError as error:
            form.add_error("text", str(error))
    if len(candidates) == 1 and not candidates[0].token.is_deleted:
        return _render_leak_form(
            request, candidates[0].token, ReasonForm(), candidate=candidates[0]
        )
    context = {"form": form, "candidates": candidates, "tokens": Token.objects.exclude_deleted()}
    return render(request, "rotation/find_leak.html", context)


@require_admin
@require_http_methods(["GET", "POST"])
def start_leak_rotation(request: AuthenticatedRequest, pk: int) -> HttpResponseBase:
    token = get_object_or_404(Token, pk=pk)
    # Reauthentication needs a write. Disabling a token does not require reauthentication.
    needs_sign_in = request.method == "POST" and not is_recently_authenticated(request)
    if needs_sign_in and not containment.is_database_writable():
        try:
            containment.disable_without_recording(token)
        except LeakNotContainedError as error:
            return _render_unrecorded_leak(request, token, error)
        return _render_unrecorded_leak(request, token, LeakNotRecordedError(token=token.label))
    return _report_leak(request, token=token)


@require_recent_sign_in
def _report_leak(request: AuthenticatedRequest, token: Token) -> HttpResponse:
    form = ReasonForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            rotation = report_leak(token=token, actor=request.actor, **form.cleaned_data)
        except (LeakNotContainedError, LeakNotRecordedError) as error:
            return _render_unrecorded_leak(request, token, error)
        except TokendeckError as error:
            if existing := Rotation.objects.filter(old=token, is_leak=True).first():
                return redirect_to_rotation(request, existing, error)
            form.add_error(None, str(error))
        else:
            if rotation.successor:
                return redirect_to_rotation(request, rotation)
            return _render_new_secret(request, rotation)
    return _render_leak_form(request, token, form)


def _render_unrecorded_leak(
    request: AuthenticatedRequest, token: Token, error: TokendeckError
) -> HttpResponse:
    """Show `error` in the response itself, as a flash message needs a session write."""
    form = ReasonForm(initial={"reason": request.POST.get("reason", "")})
    return _render_leak_form(request, token, form, write_error=error)


def _render_new_secret(request: AuthenticatedRequest, rotation: Rotation) -> HttpResponse:
    try:
        secret = reveal_successor(rotation=rotation, actor=request.actor)
    except TokendeckError as error:
        return redirect_to_rotation(request, rotation, error)
    return render_rotation(request, rotation, secret=secret)


def _render_leak_form(
    request: AuthenticatedRequest, token: Token, form: ReasonForm, **extra_context: object
) -> HttpResponse:
    current = Rotation.objects.in_progress().filter(old=token).first()
    successor = current.successor if current else None
    context = {
        "form": form,
        "successor": successor,
        "is_at_token_quota": is_at_token_quota(),
        **_build_token_context(token),
    }
    if current:
        context["inherited"] = InheritedSettingsPanel(successor or token, current.stays_disabled)
    return render(request, "rotation/leak.html", context | extra_context)


def _build_token_context(token: Token) -> dict[str, object]:
    activity = TokenActivityPanel(token, timezone.now() - CALLER_LOOKBACK)
    return {
        "token": token,
        "inherited": InheritedSettingsPanel(token, not token.is_active),
        "activity": activity,
    }
