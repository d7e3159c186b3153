"""User management views for admins."""

from functools import partial

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.core.errors import TokendeckError
from dashboard.users import queries, services, two_factor
from dashboard.users.models import Role, User
from dashboard.web.access import AuthenticatedRequest, require_admin, require_recent_sign_in
from dashboard.web.users.forms import CreateUserForm, RoleForm

NEW_LINK_SESSION_KEY = "new_link"


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def list_users(request: AuthenticatedRequest) -> HttpResponse:
    form = CreateUserForm(request.POST if request.method == "POST" else None)
    if form.call_service(partial(services.create_user, actor=request.actor)):
        return _create_link_and_redirect(
            request, queries.get_user_by_email(form.cleaned_data["email"])
        )
    users = queries.list_users()
    context = {
        "users": users,
        "has_other_admins": any(user.is_admin and user != request.user for user in users),
        "form": form,
        "new_link": request.session.pop(NEW_LINK_SESSION_KEY, None),
        "link_ttl_days": services.SIGN_IN_LINK_TTL_DAYS,
        "two_factor_required": two_factor.is_required(),
    }
    return render(request, "users/list.html", context)


@require_admin
@require_recent_sign_in
@require_POST
def change_user_role(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    user = get_object_or_404(User, pk=pk)
    form = RoleForm(request.POST)
    if not form.is_valid():
        raise BadRequest
    new_role: Role = form.cleaned_data["role"]
    try:
        services.change_role(actor=request.actor, user=user, role=new_role)
    except TokendeckError as error:
        messages.error(request, str(error))
        return redirect("users:list")
    message_params = {"email": user.email, "role": new_role.label}
    messages.success(request, _("%(email)s now has the role %(role)s.") % message_params)
    return redirect("overview:page" if user == request.user else "users:list")


@require_admin
@require_recent_sign_in
@require_POST
def create_user_link(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    return _create_link_and_redirect(request, get_object_or_404(User, pk=pk))


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def remove_user(request: AuthenticatedRequest, pk: int) -> HttpResponse:
    # Back after the removal reloads this page.
    if not (user := User.objects.filter(pk=pk).first()):
        return redirect("users:list")
    if request.method == "GET":
        return render(request, "users/remove.html", {"target_user": user})
    try:
        services.delete_user(actor=request.actor, user=user)
    except TokendeckError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, _("Removed %(email)s.") % {"email": user.email})
    return redirect("users:list")


@require_admin
@require_recent_sign_in
@require_POST
def set_two_factor_policy(request: AuthenticatedRequest) -> HttpResponse:
    if request.POST.get("required") not in {"yes", "no"}:
        raise BadRequest
    services.set_two_factor_required(
        actor=request.actor, required=request.POST["required"] == "yes"
    )
    return redirect("users:list")


def _create_link_and_redirect(request: AuthenticatedRequest, user: User) -> HttpResponse:
    """Create a link and show it once after a redirect, so that a reload does not replace it."""
    try:
        path = services.create_sign_in_link(actor=request.actor, user=user)
    except TokendeckError as error:
        messages.error(request, str(error))
    else:
        request.session[NEW_LINK_SESSION_KEY] = {
            "email": user.email,
            "url": request.build_absolute_uri(settings.PUBLIC_URL + path),
            "ends_two_step": two_factor.is_enabled(user),
        }
    return redirect("users:list")
