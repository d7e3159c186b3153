import re
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.urls import reverse
from django.utils import timezone
from playwright.sync_api import expect

from dashboard.core.encryption import encrypt_text
from dashboard.users.models import User
from tests.fixtures.users import PASSWORD, create_signed_in_client, sign_in
from tests.web.users.authenticator import enable_two_factor

NEW_USER_FIELDS = {"email": "new@example.com", "role": "admin"}


@pytest.fixture
def stale_client(admin):
    return create_signed_in_client(admin, recent=False)


def is_new_user_created():
    return User.objects.filter(**NEW_USER_FIELDS).exists()


def extract_pending_form(response):
    return {"pending_form": re.search(r'name="pending_form" value="(.+?)"', response.text)[1]}


def submit_new_user(page):
    page.get_by_label("Email").fill(NEW_USER_FIELDS["email"])
    page.get_by_label("Role").select_option("admin")
    page.get_by_role("button", name="Add user").click()


@pytest.mark.parametrize(("minutes", "is_allowed"), [(14, True), (16, False)])
def test_sign_in_is_recent_for_15_minutes(client, admin, time_machine, minutes, is_allowed):
    sign_in(client, admin.email)
    time_machine.move_to(timezone.now() + timedelta(minutes=minutes))

    assert client.get("/people/").status_code == 200
    client.post("/people/", NEW_USER_FIELDS)
    assert is_new_user_created() == is_allowed


def test_sensitive_routes_require_reauthentication(stale_client, token, connected):
    detail_routes = ["tokens:delete", "rotation:start", "rotation:leak", "rotation:finish"]
    detail_routes += ["rotation:reveal", "rotation:undo", "alerts:remove"]
    detail_routes += ["users:role", "users:link", "users:remove"]
    plain_routes = [
        "tokens:create",
        "account:sign_in",
        "account:disconnect",
        "users:two_factor_policy",
    ]
    plain_routes += [
        "account:address",
        "account:supabase",
        "account:confirm",
        "alerts:destinations",
    ]
    plain_routes += ["users:password", "mfa_deactivate_totp", "mfa_generate_recovery_codes"]
    connected.calls.clear()

    for path in [reverse(name, args=[token.pk]) for name in detail_routes] + list(
        map(reverse, plain_routes)
    ):
        assert "Confirm your identity" in stale_client.post(path).text, path

    assert connected.calls == []


def test_pending_form_is_encrypted_and_not_stored(stale_client):
    sessions_before = list(Session.objects.values())

    response = stale_client.post("/people/", NEW_USER_FIELDS)

    assert "new" not in re.findall(r"(\w+)(?:@|%40)example", response.text)
    assert list(Session.objects.values()) == sessions_before


def test_pending_form_survives_incorrect_password(stale_client):
    pending_form = extract_pending_form(stale_client.post("/people/", NEW_USER_FIELDS))

    assert "Incorrect password" in stale_client.post("/auth/confirm/", {"password": "wrong"}).text
    pending_form = extract_pending_form(stale_client.post("/people/", pending_form))
    assert not is_new_user_created()

    stale_client.post("/auth/confirm/", {"password": PASSWORD})
    stale_client.post("/people/", pending_form)
    assert is_new_user_created()


def test_pending_form_rejects_foreign_or_invalid_ciphertext(stale_client, client_as_admin):
    other_path_ciphertext = extract_pending_form(
        stale_client.post("/people/two-step/", NEW_USER_FIELDS)
    )["pending_form"]

    for ciphertext in (
        other_path_ciphertext,
        encrypt_text("email=new@example.com&role=admin"),
        "",
        "é",
    ):
        assert client_as_admin.post("/people/", {"pending_form": ciphertext}).status_code == 400


@pytest.mark.parametrize(
    ("referer", "expected_url"),
    [("http://testserver/people/", "http://testserver/people/"), ("http://localhost/", "/")],
)
def test_cancel_link_uses_referer_only_on_same_host(stale_client, referer, expected_url):
    response = stale_client.post("/people/", NEW_USER_FIELDS, headers={"Referer": referer})

    assert f'href="{expected_url}">Cancel<' in response.text


def test_reauthentication_is_throttled(stale_client):
    for _ in range(5):
        stale_client.post("/auth/confirm/", {"password": "wrong"})

    assert (
        "Too many failed attempts"
        in stale_client.post("/auth/confirm/", {"password": PASSWORD}).text
    )


def test_reauthentication_requires_code_when_two_factor_is_enabled(stale_client, client_as_admin):
    app = enable_two_factor(client_as_admin)

    assert stale_client.post("/auth/confirm/", {"password": PASSWORD}).status_code == 200
    assert stale_client.post("/auth/confirm/", {"code": app.generate_code()}).status_code == 204
    stale_client.post("/people/", NEW_USER_FIELDS)
    assert is_new_user_created()


def test_plain_form_is_resubmitted_after_reauthentication(open_page_as, admin):
    page = open_page_as(admin, "/people/", recent=False)
    submit_new_user(page)

    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")

    expect(page.locator("#new-link")).to_be_visible()
    assert is_new_user_created()


def test_htmx_form_keeps_input_and_is_resubmitted_after_reauthentication(
    open_page_as, admin, connected
):
    page = open_page_as(admin, "/tokens/new/", recent=False)
    name_field = page.get_by_label("Name", exact=True)
    name_field.fill("nightly")
    page.get_by_label("The whole account").check()
    name_field.press("Enter")
    page.get_by_role("dialog").get_by_role("button", name="Cancel").click()
    expect(name_field).to_have_value("nightly")
    assert connected.find_calls("POST", "/v1/api-tokens") == []

    name_field.press("Enter")
    page.get_by_role("dialog").get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")

    expect(page.get_by_text(re.compile("ndr_[0-9a-f]{64}")).first).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert len(connected.find_calls("POST", "/v1/api-tokens")) == 1


def test_double_submit_of_incorrect_password_sends_one_request(open_page_as, admin):
    page = open_page_as(admin, "/people/", recent=False)
    submit_new_user(page)
    password = page.get_by_label("Your Tokendeck password")
    request_bodies = []
    page.on("request", lambda request: request_bodies.append(request.post_data or ""))

    password.fill("wrong")
    password.evaluate("({ form }) => { form.requestSubmit(); form.requestSubmit(); }")
    expect(page.get_by_text("Incorrect password.")).to_be_visible()
    password.fill(PASSWORD)
    password.press("Enter")

    expect(page.get_by_text("Send this link")).to_be_visible()
    assert sum("=wrong" in body for body in request_bodies) == 1


def test_passwordless_user_reauthenticates_at_provider_in_new_tab(
    open_page_as, oidc_provider, admin
):
    admin.set_unusable_password()
    admin.save()
    oidc_provider.signed_in_at -= 3600
    page = open_page_as(None, "/people/")
    page.get_by_role("link", name="Use single sign-on").click()
    submit_new_user(page)

    page.get_by_role("link", name="Use single sign-on").click()

    expect(page.locator("#new-link")).to_be_visible()
    assert is_new_user_created()
    assert oidc_provider.last_authorization_params["prompt"] == "login"
