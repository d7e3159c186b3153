"""The view that configures smoothing."""

from functools import partial

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from dashboard.tokens.models import Token
from dashboard.tuning.queries import get_max_queue_seconds
from dashboard.tuning.recommendation import SUGGESTED_QUEUE_SECONDS
from dashboard.tuning.services import set_smoothing
from dashboard.web.access import AuthenticatedRequest, require_admin
from dashboard.web.tuning.forms import SmoothingForm


@require_admin
@require_http_methods(["GET", "POST"])
def edit_smoothing(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk)
    max_queue_seconds = get_max_queue_seconds(token)
    form = SmoothingForm(
        request.POST or None, initial={"seconds": max_queue_seconds or SUGGESTED_QUEUE_SECONDS}
    )
    if form.call_service(partial(set_smoothing, token=token, actor=request.actor)):
        is_enabled = get_max_queue_seconds(token)
        messages.success(request, _("Smoothing is on.") if is_enabled else _("Smoothing is off."))
        return redirect("tokens:detail", token.pk)
    context = {"token": token, "form": form, "max_queue_seconds": max_queue_seconds}
    return render(request, "tuning/smoothing_page.html", context)
