"""Access control decorators. Every view declares a rule: public, staff or admin."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponseBase
from django.urls import get_script_prefix
from django_htmx.middleware import HtmxDetails

from dashboard.audit.actors import Actor
from dashboard.users import reauthentication, two_factor
from dashboard.users.models import User
from dashboard.web.redirects import redirect_full_page
from dashboard.web.users import pending_forms

type ViewFunction = Callable[..., HttpResponseBase]


class AuthenticatedRequest(HttpRequest):
    """The request type of views that require a signed-in user."""

    user: User
    htmx: HtmxDetails
    actor: Actor


def allow_anonymous(view: ViewFunction) -> ViewFunction:
    return _set_access_rule(view, "public")


def require_sign_in(view: ViewFunction) -> ViewFunction:
    """Allow any signed-in user, even one who has not set up required two-factor yet."""

    @wraps(view)
    def wrapper(request: AuthenticatedRequest, **kwargs: Any) -> HttpResponseBase:
        if not request.user.is_authenticated:
            return redirect_full_page(request, redirect_to_login(_get_next_url(request)).url)
        request.actor = Actor.from_user(request.user)
        return view(request, **kwargs)

    return _set_access_rule(wrapper, "staff")


def require_staff(view: ViewFunction) -> ViewFunction:
    """Allow admins and support, after they set up two-factor if it is required."""

    @wraps(view)
    def wrapper(request: AuthenticatedRequest, **kwargs: Any) -> HttpResponseBase:
        if two_factor.is_required() and not two_factor.is_enabled(request.user):
            return redirect_full_page(request, "mfa_activate_totp")
        return view(request, **kwargs)

    return require_sign_in(wrapper)


def require_admin(view: ViewFunction) -> ViewFunction:
    @wraps(view)
    def wrapper(request: AuthenticatedRequest, **kwargs: Any) -> HttpResponseBase:
        if not request.user.is_admin:
            raise PermissionDenied
        return view(request, **kwargs)

    return _set_access_rule(require_staff(wrapper), "admin")


def require_recent_sign_in(view: ViewFunction) -> ViewFunction:
    """Require recent authentication for a POST, so an unattended session cannot make the change.

    Apply below the access rule decorator. After reauthentication, the browser resends the POST.
    """

    @wraps(view)
    def wrapper(request: AuthenticatedRequest, **kwargs: Any) -> HttpResponseBase:
        if request.method == "POST":
            pending_forms.restore_pending_form(request)
            if not reauthentication.is_recently_authenticated(request):
                return pending_forms.render_reauthentication_prompt(request)
        return view(request, **kwargs)

    return wrapper


def _set_access_rule(view: ViewFunction, rule: str) -> ViewFunction:
    view.access_rule = rule  # type: ignore[attr-defined]
    return view


def _get_next_url(request: AuthenticatedRequest) -> str:
    """Return the URL to open after sign-in: for an htmx request or a POST, the originating page."""
    if request.htmx:
        page_url = request.htmx.current_url
    elif request.method == "POST":
        page_url = request.headers.get("Referer")
    else:
        return request.get_full_path()
    try:
        return urlsplit(page_url or get_script_prefix())._replace(scheme="", netloc="").geturl()
    except ValueError:
        return get_script_prefix()
