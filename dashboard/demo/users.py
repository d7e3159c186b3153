"""The demo's two users and their sign-in links."""

from django.contrib.auth import login
from django.contrib.auth.hashers import make_password
from django.core.signing import BadSignature, Signer
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET

from dashboard.users import reauthentication
from dashboard.users.models import Role, User
from dashboard.web.access import allow_anonymous
from dashboard.web.middleware import RequestHandler

SIGN_IN_SALT = "demo sign-in"


def create_demo_user(role: Role) -> User:
    return User.objects.create(email=f"{role}@example.com", role=role, password=make_password(None))


def build_sign_in_path(user: User) -> str:
    return reverse("demo_sign_in", args=[Signer(salt=SIGN_IN_SALT, sep=".").sign(str(user.pk))])


@allow_anonymous
@require_GET
def sign_in_demo_user(request: HttpRequest, signed_user_id: str) -> HttpResponse:
    try:
        user_id = Signer(salt=SIGN_IN_SALT, sep=".").unsign(signed_user_id)
    except BadSignature:
        raise Http404 from None
    login(request, get_object_or_404(User, pk=user_id))
    return redirect("/")


def skip_reauthentication(get_response: RequestHandler) -> RequestHandler:
    """Treat each signed-in POST as recently authenticated, because demo users have no password."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.method == "POST" and request.user.is_authenticated:
            reauthentication.set_authenticated_at(request)
        return get_response(request)

    return middleware


def get_label_context(request: HttpRequest) -> dict[str, str]:
    """Return the label that every page shows beside the logo."""
    return {"site_label": _("Sample data")}
