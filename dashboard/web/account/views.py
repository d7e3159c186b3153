"""The connection page, the steps for connecting to Nodaro, disconnecting and erasing."""

from collections.abc import Callable
from functools import partial, wraps
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_GET, require_http_methods, require_safe

from dashboard.account import discovery, services
from dashboard.account.credentials import (
    CookieCredentials,
    GoogleCredentials,
    PasswordCredentials,
    SignInCredentials,
)
from dashboard.account.models import Connection
from dashboard.core.errors import TokendeckError
from dashboard.web.access import (
    AuthenticatedRequest,
    allow_anonymous,
    require_admin,
    require_recent_sign_in,
    require_staff,
)
from dashboard.web.account.draft import SESSION_KEY, ConnectionDraft
from dashboard.web.account.forms import ErasureForm
from dashboard.web.redirects import redirect_full_page

# Supabase redirects to 127.0.0.1 but not to localhost, which may own the session cookie.
CALLBACK_VIEWS = {"127.0.0.1": "account:google_return", "localhost": "account:google_relay"}


def _require_draft(
    step: Callable[[AuthenticatedRequest, ConnectionDraft], HttpResponse],
) -> Callable[[AuthenticatedRequest], HttpResponse]:
    """Pass the session's draft to `step`, or redirect to the first step if there is none."""

    @wraps(step)
    def view(request: AuthenticatedRequest) -> HttpResponse:
        if draft := ConnectionDraft.load_from_session(request):
            return step(request, draft)
        # Back after connecting reloads a completed step. Google's callback has a query string.
        is_reload = request.method == "GET" and not request.GET
        if is_reload and SESSION_KEY not in request.session and Connection.get_current().account_id:
            return redirect("account:connection")
        messages.error(request, _("That sign-in has expired or was not started here. Start again."))
        return redirect_full_page(request, "account:address")

    return view


@require_staff
@require_safe
def show_connection(request: AuthenticatedRequest) -> HttpResponse:
    connection = Connection.get_current()
    if request.user.is_admin and not connection.address:
        return render(request, "connection/address.html")
    return render(request, "connection/connection.html", {"connection": connection})


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def enter_address(request: AuthenticatedRequest) -> HttpResponse:
    if request.method == "GET":
        draft = ConnectionDraft.load_from_session(request)
        address = draft.instance.address if draft else Connection.get_current().address
        return render(request, "connection/address.html", {"address": address})
    try:
        draft = ConnectionDraft(discovery.find_instance(request.POST.get("address", "")))
    except TokendeckError as error:
        return _render_error(request, error)
    if draft.instance.has_supabase:
        try:
            draft.methods = discovery.fetch_sign_in_methods(draft.instance)
        except TokendeckError as error:  # The admin can correct it in the next step.
            messages.error(request, str(error))
    draft.save_to_session(request)
    return redirect_full_page(request, draft.next_step)


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
@_require_draft
def enter_supabase_settings(request: AuthenticatedRequest, draft: ConnectionDraft) -> HttpResponse:
    if request.method == "GET":
        return render(request, "connection/supabase.html", {"draft": draft})
    try:
        instance = discovery.apply_supabase_settings(
            draft.instance, url=request.POST.get("url", ""), key=request.POST.get("key", "")
        )
        draft = ConnectionDraft(instance, discovery.fetch_sign_in_methods(instance))
    except TokendeckError as error:
        return _render_error(request, error)
    draft.save_to_session(request)
    return redirect_full_page(request, draft.next_step)


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
@_require_draft
def confirm_risks(request: AuthenticatedRequest, draft: ConnectionDraft) -> HttpResponse:
    if request.method == "POST" and "confirmed" in request.POST:
        draft.confirmed = True
        draft.save_to_session(request)
    if draft.next_step != "account:confirm":
        return redirect(draft.next_step)
    context = {"draft": draft, "risks": discovery.list_connection_risks(draft.instance)}
    return render(request, "connection/confirm.html", context)


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def confirm_disconnect(request: AuthenticatedRequest) -> HttpResponse:
    if request.method == "GET":
        context = {"connection": Connection.get_current()}
        return render(request, "connection/disconnect.html", context)
    if services.disconnect_account(actor=request.actor):
        messages.success(request, _("Disconnected. Tokendeck’s login was revoked and erased."))
    else:
        messages.warning(
            request, _("Tokendeck’s login was erased, but Nodaro did not confirm revoking it.")
        )
    return redirect("account:connection")


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
def confirm_erasure(request: AuthenticatedRequest) -> HttpResponse:
    connection = Connection.get_current()
    if connection.is_erasing or not connection.account_id:
        return redirect("account:connection")
    form = ErasureForm(request.POST if request.method == "POST" else None)
    start_erasure = partial(
        services.start_erasure, actor=request.actor, on_warning=partial(_add_warning, request)
    )
    if form.call_service(start_erasure):
        return redirect("account:connection")
    return render(request, "connection/erase.html", {"connection": connection, "form": form})


@require_admin
@require_recent_sign_in
@require_http_methods(["GET", "POST"])
@_require_draft
def sign_in(request: AuthenticatedRequest, draft: ConnectionDraft) -> HttpResponse:
    if draft.next_step != "account:sign_in":
        return redirect_full_page(request, draft.next_step)
    if request.method == "POST":
        try:
            return _complete_connection(request, draft, _parse_credentials(request.POST, draft))
        except TokendeckError as error:
            return _render_error(request, error)
    return_to = _build_callback_url(request)
    context = {
        "draft": draft,
        "account_email": Connection.get_current().account_email,
        "google_url": draft.google.build_url(draft.instance, return_to=return_to),
        "has_google_callback": return_to is not None,
    }
    return render(request, "connection/sign_in.html", context)


@require_admin
@require_GET
@_require_draft
def handle_google_callback(request: AuthenticatedRequest, draft: ConnectionDraft) -> HttpResponse:
    try:
        return _complete_connection(
            request, draft, GoogleCredentials(draft.google, request.get_full_path())
        )
    except TokendeckError as error:
        messages.error(request, str(error))
        return redirect("account:sign_in")


@allow_anonymous
@require_GET
def relay_google_callback(request: HttpRequest) -> HttpResponse:
    """Redirect Google's callback from 127.0.0.1 to the same port on localhost."""
    path = reverse("account:google_return", query=request.GET)
    return redirect(_build_loopback_origin(request, "localhost") + path)


def _add_warning(request: AuthenticatedRequest, warning: TokendeckError) -> None:
    messages.warning(request, str(warning))


def _render_error(request: AuthenticatedRequest, error: TokendeckError) -> HttpResponse:
    if request.htmx:
        notice = {"tone": "bad", "role": "alert", "text": error}
        return render(request, "components/notice.html", notice)
    messages.error(request, str(error))
    return redirect(request.path)


def _build_callback_url(request: AuthenticatedRequest) -> str | None:
    """Return the callback URL for Google sign-in, or None unless the dashboard is on loopback."""
    view = CALLBACK_VIEWS.get(urlsplit(request.build_absolute_uri()).hostname or "")
    if view is None or request.is_secure():
        return None
    return _build_loopback_origin(request, "127.0.0.1") + reverse(view)


def _build_loopback_origin(request: HttpRequest, host: str) -> str:
    # The port that the browser used, which a tunnel or a container may have mapped.
    return f"http://{host}:{urlsplit(request.build_absolute_uri()).port or 80}"


def _parse_credentials(form: QueryDict, draft: ConnectionDraft) -> SignInCredentials:
    if "cookie" in form:
        return CookieCredentials(form.get("cookie", ""))
    if "callback_url" in form:
        return GoogleCredentials(draft.google, form.get("callback_url", ""))
    return PasswordCredentials(form.get("email", ""), form.get("password", ""))


def _complete_connection(
    request: AuthenticatedRequest, draft: ConnectionDraft, credentials: SignInCredentials
) -> HttpResponse:
    connection = services.connect_account(
        actor=request.actor,
        instance=draft.instance,
        credentials=credentials,
        confirmed=draft.confirmed,
        on_warning=partial(_add_warning, request),
    )
    ConnectionDraft.delete_from_session(request)
    messages.success(
        request, _("Connected to Nodaro as %(email)s.") % {"email": connection.account_email}
    )
    return redirect_full_page(request, settings.LOGIN_REDIRECT_URL)
