"""POST data preserved across reauthentication.

It may contain a password or a leaked token, so it is kept encrypted in the browser and never
stored on the server.
"""

from cryptography.fernet import InvalidToken
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from dashboard.core.encryption import decrypt_text, encrypt_text
from dashboard.web.redirects import get_safe_referer

PENDING_FORM_FIELD = "pending_form"


def render_reauthentication_prompt(request: HttpRequest) -> HttpResponse:
    if "HX-Request" in request.headers:  # reauthentication.js resends the request.
        response = render(request, "users/reauthentication_dialog.html", status=403)
        response["Confirm-Sign-In"] = "true"
        return response
    ciphertext = encrypt_text(_build_binding_prefix(request) + request.POST.urlencode())
    context = {"pending_form": ciphertext, "return_url": get_safe_referer(request)}
    return render(request, "users/reauthentication_page.html", context, status=403)


def restore_pending_form(request: HttpRequest) -> None:
    """Replace `request.POST` with the decrypted pending form, if the request has one."""
    if PENDING_FORM_FIELD not in request.POST:
        return
    try:
        plaintext = decrypt_text(request.POST[PENDING_FORM_FIELD])
    except InvalidToken, ValueError:
        raise BadRequest from None
    if not plaintext.startswith(_build_binding_prefix(request)):
        raise BadRequest
    request.POST = QueryDict(plaintext.removeprefix(_build_binding_prefix(request)))


def _build_binding_prefix(request: HttpRequest) -> str:
    """Return the prefix that binds a pending form to its user and path.

    It prevents any other ciphertext from being accepted as a pending form.
    """
    return f"{request.user.pk} {request.path}\n"
