"""Views for the signed-in user's profile, password change and reauthentication."""

from functools import partial, wraps

from allauth.mfa.models import Authenticator
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_safe

from dashboard.users import reauthentication, services, two_factor
from dashboard.web.access import (
    AuthenticatedRequest,
    ViewFunction,
    require_recent_sign_in,
    require_sign_in,
    require_staff,
)
from dashboard.web.users.forms import (
    CodeReauthenticationForm,
    NewPasswordForm,
    PasswordReauthenticationForm,
)


def require_two_factor_state(view: ViewFunction, *, enabled: bool) -> ViewFunction:
    """Redirect to the profile unless two-factor is `enabled`, as after Back or in an older tab."""

    @wraps(view)
    def wrapper(request: AuthenticatedRequest) -> HttpResponseBase:
        if two_factor.is_enabled(request.user) != enabled:
            return redirect("users:me")
        return view(request)

    return wrapper


@require_staff
@require_safe
def show_profile(request: AuthenticatedRequest) -> HttpResponse:
    recovery_codes = Authenticator.objects.filter(
        user=request.user, type=Authenticator.Type.RECOVERY_CODES
    ).first()
    context = {
        "two_factor_enabled": two_factor.is_enabled(request.user),
        "two_factor_required": two_factor.is_required(),
        "unused_code_count": len(recovery_codes.wrap().get_unused_codes()) if recovery_codes else 0,
    }
    return render(request, "users/profile.html", context)


@require_staff
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def change_own_password(request: AuthenticatedRequest) -> HttpResponse:
    if not request.user.has_usable_password():
        return redirect("users:me")
    form = NewPasswordForm(request.POST if request.method == "POST" else None)
    if form.call_service(partial(services.change_password, user=request.user)):
        update_session_auth_hash(request, request.user)
        messages.success(request, _("Password changed. Your other sessions are signed out."))
        return redirect("users:me")
    return render(request, "users/change_password.html", {"form": form})


@require_sign_in
@require_http_methods(["GET", "POST"])
def reauthenticate_user(request: AuthenticatedRequest) -> HttpResponse:
    """Verify a two-factor code if the user has two-factor enabled, or else their password."""
    data = request.POST if request.method == "POST" else None
    requires_code = two_factor.is_enabled(request.user)
    form_class = CodeReauthenticationForm if requires_code else PasswordReauthenticationForm
    form = form_class(data, user=request.user, auto_id="confirm_%s")
    if not form.is_valid():
        return render(
            request,
            "users/reauthentication_form.html",
            {"form": form, "requires_code": requires_code},
        )
    if requires_code:
        form.save()
    reauthentication.set_authenticated_at(request)
    return HttpResponse(status=204, headers={"HX-Trigger": "confirmed"})
