"""Views that create and change tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods
from django_htmx.http import replace_url, trigger_client_event

from dashboard.core.errors import TokendeckError
from dashboard.rotation.migration_status import CALLER_LOOKBACK
from dashboard.tokens import services, validation
from dashboard.tokens.creation import create_token
from dashboard.tokens.details import update_details
from dashboard.tokens.errors import TokenAlreadyCreatedError, TokenExpiredError, TokenLeakedError
from dashboard.tokens.models import Token
from dashboard.tokens.queries import is_at_token_quota
from dashboard.traffic.queries.token_usage import list_caller_totals
from dashboard.tuning.queries import get_active_raise
from dashboard.tuning.services import set_limit
from dashboard.web.access import AuthenticatedRequest, require_admin, require_recent_sign_in
from dashboard.web.tokens.forms import (
    CreateTokenForm,
    EditDetailsForm,
    LimitForm,
    ReasonForm,
    ScopeForm,
)
from dashboard.web.tokens.usage import get_last_used_times


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def create_token_from_form(request: AuthenticatedRequest) -> HttpResponse:
    """Create a token. Its secret appears only in the response to this POST."""
    form = CreateTokenForm(
        request.POST or None, scope=[], initial={"limit": validation.DEFAULT_LIMIT}
    )
    if form.is_valid():
        try:
            new_token = create_token(actor=request.actor, **form.cleaned_data)
        except TokenAlreadyCreatedError as error:
            return _render_created_token(request, Token.objects.get(pk=error.token_id), secret="")
        except TokendeckError as error:
            form.add_error(None, str(error))
        else:
            return _render_created_token(request, new_token.token, secret=new_token.secret)
    return render(request, "tokens/create.html", {"form": form, "is_at_quota": is_at_token_quota()})


def _render_created_token(
    request: AuthenticatedRequest, token: Token, *, secret: str
) -> HttpResponse:
    response = render(request, "tokens/created.html", {"token": token, "secret": secret})
    return replace_url(response, reverse("tokens:detail", args=[token.pk]))


@require_admin
@require_http_methods(["GET", "POST"])
def edit_limit(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    """Render the limit editor inline or as a page. `?suggest=70` sets its initial value."""
    token = get_object_or_404(Token, pk=pk)
    if "closed" in request.GET:
        return _render_closed_editor(request, token)
    data, initial_limit = request.POST or None, request.GET.get("suggest") or token.rate_limit
    had_raise = get_active_raise(token) is not None
    if had_raise and "confirm_if_raised" in request.POST:
        # The button did not say that it ends the raise, so show the form, which does.
        data, initial_limit = None, request.POST.get("limit", "")
    form = LimitForm(
        data,
        initial={"limit": initial_limit, "expected_value": token.rate_limit},
        auto_id=f"%s-of-{token.pk}",
    )

    def save_changes(*, expected_value: int, **values: Any) -> None:
        set_limit(token=token, expected_limit=expected_value, actor=request.actor, **values)

    if form.call_service(save_changes):
        if request.htmx:
            return trigger_client_event(_render_closed_editor(request, token), "poll-now")
        if had_raise and not get_active_raise(token):
            message = _("The limit is saved. The temporary raise has ended.")
            return _redirect_with_success(request, token, message)
        return _redirect_with_success(request, token, _("The limit is saved."))
    template = "tokens/limit_form.html" if request.htmx else "tokens/limit_page.html"
    active_raise = get_active_raise(token)
    context = {
        "token": token,
        "form": form,
        "active_raise": active_raise,
        "can_be_raised": active_raise or token.rate_limit < validation.MAX_LIMIT,
    }
    return render(request, template, context)


def _render_closed_editor(request: AuthenticatedRequest, token: Token) -> HttpResponse:
    return render(
        request, "tokens/limit_button.html", {"token": token, "can_edit": True, "focus": True}
    )


@require_admin
@require_http_methods(["GET", "POST"])
def edit_details(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    form = EditDetailsForm(request.POST or None, token=token)

    def save_changes(*, reason: str, **values: Any) -> None:
        update_details(
            token=token,
            changes=form.get_changes(),
            expected=form.get_expected_values(),
            actor=request.actor,
            reason=reason,
        )

    if form.call_service(save_changes):
        return _redirect_with_success(request, token, _("The details are saved."))
    return render(request, "tokens/edit.html", {"token": token, "form": form})


@require_admin
@require_http_methods(["GET", "POST"])
def edit_scope(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    workflow_ids = token.workflow_ids
    initial = {
        "scope_kind": "workflows" if workflow_ids else "account",
        "workflow_ids": workflow_ids,
        "expected_value": workflow_ids,
    }
    form = ScopeForm(request.POST or None, scope=workflow_ids, initial=initial)

    def save_changes(*, expected_value: list[str], **values: Any) -> None:
        services.set_scope(
            token=token, expected_workflow_ids=expected_value, actor=request.actor, **values
        )

    if form.call_service(save_changes):
        return _redirect_with_success(request, token, _("The scope is saved."))
    return render(request, "tokens/scope.html", {"token": token, "form": form})


@require_admin
@require_http_methods(["GET", "POST"])
def confirm_disable(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    success_message = _("The token is disabled.")
    return _confirm_change(
        request, token, services.disable_token, "tokens/disable.html", success_message
    )


@require_admin
@require_http_methods(["GET", "POST"])
def confirm_enable(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    if token.leaked_at:  # Skip the confirmation page, as `enable_token` rejects the token.
        messages.error(request, str(TokenLeakedError(token=token.label)))
        return redirect("tokens:detail", token.pk)
    if token.expires_at and token.is_expired and not token.is_deleted:
        messages.error(request, str(TokenExpiredError(expires_at=token.expires_at)))
        return redirect("tokens:edit", token.pk)
    success_message = _("The token is enabled.")
    return _confirm_change(
        request, token, services.enable_token, "tokens/enable.html", success_message
    )


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def confirm_delete(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    success_message = _("The token is deleted.")
    return _confirm_change(
        request, token, services.delete_token, "tokens/delete.html", success_message
    )


def _confirm_change(
    request: AuthenticatedRequest,
    token: Token,
    service: Callable[..., None],
    template: str,
    success_message: str,
) -> HttpResponse:
    """Show the token's recent callers on GET, and call `service` on POST."""
    form = ReasonForm(request.POST if request.method == "POST" else None)
    if form.call_service(partial(service, token=token, actor=request.actor)):
        return _redirect_with_success(request, token, success_message)
    since = timezone.now() - CALLER_LOOKBACK
    last_used_at = get_last_used_times([token])[token.pk]
    context = {
        "token": token,
        "form": form,
        "last_used_at": last_used_at,
        "is_in_use": last_used_at and last_used_at > since,
        "callers": list_caller_totals([token.pk], since=since),
    }
    return render(request, template, context)


def _redirect_with_success(
    request: AuthenticatedRequest, token: Token, message: str
) -> HttpResponse:
    messages.success(request, message)
    return redirect("tokens:detail", token.pk)
