import re
from datetime import timedelta
from html import unescape
from urllib.parse import parse_qs, urlsplit

import pytest
from django.urls import reverse
from django.utils import timezone

from dashboard.account.models import Connection
from dashboard.runtime.erasure import erase_in_batches
from tests.fixtures.users import create_signed_in_client

HTMX_HEADERS = {"HX-Request": "true"}
SIGN_IN_URL = reverse("account:sign_in")


def submit_address(client, address, **options):
    return client.post(reverse("account:address"), {"address": address}, follow=True, **options)


def get_draft_id(page):
    return re.search(r'name="draft" value="([^"]+)"', page.text)[1]


def get_google_link(page):
    return unescape(re.search(r'href="([^"]+/authorize[^"]+)"', page.text)[1])


def build_password_form(sandbox, page):
    return {"draft": get_draft_id(page), "email": sandbox.email, "password": sandbox.password}


def test_support_can_view_but_not_change_connection(connected, client_as_support):
    page = client_as_support.get(reverse("account:connection"))
    assert connected.email in page.text
    assert reverse("account:disconnect") not in page.text
    for step in [
        "address",
        "supabase",
        "confirm",
        "sign_in",
        "google_return",
        "disconnect",
        "erase",
    ]:
        assert client_as_support.post(reverse(f"account:{step}")).status_code == 403
    assert Connection.get_current().state == "ok"


@pytest.mark.parametrize(
    "step", ["address", "supabase", "confirm", "sign_in", "disconnect", "erase"]
)
def test_connection_change_requires_recent_sign_in(connected, admin, step):
    connected.calls.clear()
    response = create_signed_in_client(admin, recent=False).post(
        reverse(f"account:{step}"), headers=HTMX_HEADERS
    )
    assert "Confirm-Sign-In" in response.headers
    assert connected.calls == []


def test_anonymous_user_is_redirected_to_sign_in(connected, client):
    assert client.get(reverse("account:connection")).url.startswith(reverse("account_login"))


def test_support_sees_ask_admin_before_first_connection(client_as_support):
    assert "Ask an admin" in client_as_support.get(reverse("account:connection")).text


def test_get_requests_have_no_side_effects(
    connected, client_as_admin, django_assert_max_num_queries
):
    submit_address(client_as_admin, connected.url)
    connected.calls.clear()
    for name in ["connection", "address", "supabase", "sign_in", "disconnect", "erase"]:
        with django_assert_max_num_queries(12):
            assert client_as_admin.get(reverse(f"account:{name}")).status_code == 200
    assert connected.calls == []
    assert Connection.get_current().state == "ok"


@pytest.mark.parametrize("password", [True, False])
@pytest.mark.parametrize("google", [True, False])
def test_sign_in_page_offers_only_enabled_methods(sandbox, client_as_admin, password, google):
    sandbox.password_sign_in, sandbox.google_sign_in = password, google
    page = submit_address(client_as_admin, sandbox.url).text
    assert ('type="password"' in page, "Continue with Google" in page) == (password, google)
    assert "Login cookie" in page


def test_supabase_failure_leads_to_manual_entry(sandbox, client_as_admin):
    sandbox.faults.return_html("GET", "*/settings")
    page = submit_address(client_as_admin, sandbox.url).text
    assert f"No sign-in service responded at {sandbox.supabase_url}" in page
    assert "Public key" in page


def test_sign_in_to_changed_url_requires_confirmation(connected, client_as_admin):
    new_url = f"http://localhost:{connected.port}"
    page = submit_address(client_as_admin, new_url)
    assert f"to {new_url}, not {connected.url}" in page.text
    connected.calls.clear()

    assert client_as_admin.post(SIGN_IN_URL, build_password_form(connected, page)).url == reverse(
        "account:confirm"
    )
    assert connected.calls == []

    client_as_admin.post(reverse("account:confirm"), {"draft": get_draft_id(page), "confirmed": ""})
    client_as_admin.post(SIGN_IN_URL, build_password_form(connected, page))
    assert Connection.get_current().api_url == new_url


def test_url_form_is_prefilled_from_draft(sandbox, client_as_admin):
    submit_address(client_as_admin, sandbox.url)
    assert f'value="{sandbox.url}"' in client_as_admin.get(reverse("account:address")).text


def test_stale_tab_cannot_send_password_to_new_url(sandbox, client_as_admin):
    stale_page = submit_address(client_as_admin, sandbox.url)
    submit_address(client_as_admin, f"http://localhost:{sandbox.port}")
    page = client_as_admin.post(SIGN_IN_URL, build_password_form(sandbox, stale_page), follow=True)
    assert "not started here" in page.text
    assert sandbox.find_calls("POST", "*") == []


def test_expired_draft_redirects_to_first_step(sandbox, client_as_admin, time_machine):
    submit_address(client_as_admin, sandbox.url)
    time_machine.move_to(timezone.now() + timedelta(minutes=31))
    assert client_as_admin.get(SIGN_IN_URL).url == reverse("account:address")


@pytest.mark.parametrize("headers", [HTMX_HEADERS, {}])
@pytest.mark.parametrize("field", ["password", "cookie", "callback_url"])
def test_secret_is_never_echoed(sandbox, client_as_admin, field, headers):
    secret = "ndr_" + "5c" * 32
    form = {"draft": get_draft_id(submit_address(client_as_admin, sandbox.url)), field: secret}
    page = client_as_admin.post(SIGN_IN_URL, form, headers=headers, follow=True)
    assert "That is an API token" in page.text
    assert secret not in page.text + repr(dict(client_as_admin.session))


@pytest.mark.parametrize("has_own_draft", [True, False])
def test_callback_from_other_session_is_rejected(
    sandbox, admin, follow_google_sign_in, has_own_draft
):
    loopback_options = {"headers": {"Host": "127.0.0.1:8000"}}
    other_client, client = create_signed_in_client(admin), create_signed_in_client(admin)
    submit_address(other_client, sandbox.url)
    callback = follow_google_sign_in(
        get_google_link(other_client.get(SIGN_IN_URL, **loopback_options))
    )
    if has_own_draft:
        submit_address(client, sandbox.url)

    page = client.get(callback, follow=True, **loopback_options)

    assert "was not started" in page.text
    assert sandbox.find_calls("POST", "*") == []


def test_google_callback_uses_browser_port(sandbox, client_as_admin):
    submit_address(client_as_admin, sandbox.url)
    link = get_google_link(client_as_admin.get(SIGN_IN_URL, headers={"Host": "localhost:9123"}))
    [return_to] = parse_qs(urlsplit(link).query)["redirect_to"]
    relayed = client_as_admin.get(return_to, headers={"Host": "127.0.0.1:9123"})
    assert return_to.startswith("http://127.0.0.1:9123/")
    assert relayed.url.startswith("http://localhost:9123/connection/google/?state=")


@pytest.mark.parametrize("step", ["supabase", "confirm", "sign_in"])
def test_back_after_connecting_shows_connection_without_error(connected, client_as_admin, step):
    page = client_as_admin.get(reverse(f"account:{step}"), follow=True)
    assert page.redirect_chain == [(reverse("account:connection"), 302)]
    assert "has expired" not in page.text


def test_erase_page_requires_account_email(connected, client_as_admin):
    page = client_as_admin.post(reverse("account:erase"), {"confirmation": "other@example.com"})
    assert f"Nothing was erased. Enter {connected.email}" in page.text
    assert Connection.get_current().state == "ok"

    form = {"confirmation": connected.email}
    page = client_as_admin.post(reverse("account:erase"), form, follow=True)
    assert "Erasing this account’s data" in page.text
    assert "Reconnect" not in page.text

    list(erase_in_batches())
    page = client_as_admin.get(reverse("account:erase"), follow=True)
    assert "Any account can be connected now" in page.text
    assert connected.email not in page.text
    assert client_as_admin.get("/", follow=True).status_code == 200


def test_header_shows_account_and_label_only_when_signed_in(
    connected, client_as_support, client, settings
):
    settings.ENVIRONMENT_LABEL = "<staging>"
    header = client_as_support.get(reverse("tokens:list")).text.partition("<main")[0]
    assert f"<bdi>{connected.email}</bdi>" in header
    assert "&lt;staging&gt;</strong>" in header
    assert connected.email not in client.get(reverse("account_login")).text
