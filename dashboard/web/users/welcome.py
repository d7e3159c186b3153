"""The landing page of a one-time sign-in link."""

from allauth.account.utils import perform_login
from django.contrib.auth import logout
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_http_methods

from dashboard.account.models import Connection
from dashboard.core.errors import TokendeckError
from dashboard.users.models import User
from dashboard.users.services import redeem_sign_in_link
from dashboard.users.sign_in_links import get_valid_link
from dashboard.web.access import allow_anonymous
from dashboard.web.users.forms import FirstAdminForm, NewPasswordForm
from dashboard.web.users.throttling import clear_sign_in_throttles


@allow_anonymous
@require_http_methods(["GET", "POST"])
def redeem_link(request: HttpRequest) -> HttpResponse:
    """Show or submit a link's form. A GET lacks the URL fragment, so welcome.js posts it."""
    if request.method == "GET":
        return render(request, "users/welcome.html")
    secret = request.POST.get("secret", "")
    try:
        link = get_valid_link(secret)
    except TokendeckError as error:
        return render(request, "users/welcome.html", {"error": error})
    form_class = NewPasswordForm if link.user else FirstAdminForm
    form = form_class(request.POST if "password" in request.POST else None)
    if form.is_valid():
        try:
            return _sign_in(request, redeem_sign_in_link(secret=secret, **form.cleaned_data))
        except TokendeckError as error:
            form.add_error("password", str(error))
    context = {"form": form, "secret": secret, "link_user": link.user}
    return render(request, "users/welcome.html", context)


def _sign_in(request: HttpRequest, user: User) -> HttpResponse:
    must_connect = user.is_admin and not Connection.get_current().address
    landing_url = reverse("account:connection" if must_connect else "overview:page")
    clear_sign_in_throttles(request, user)
    logout(request)
    response: HttpResponse = perform_login(request, user, redirect_url=landing_url)
    return response
