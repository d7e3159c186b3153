from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone
from playwright.sync_api import expect

from dashboard.audit.models import AuditEntry
from dashboard.users.models import SignInLink, User
from dashboard.users.services import create_sign_in_link
from dashboard.users.sign_in_links import create_first_admin_link
from tests.fixtures.users import PASSWORD, create_test_user

NEW_PASSWORD = "a longer and newer password"

pytestmark = pytest.mark.usefixtures("database")


def submit_link_form(path, client=None, password=NEW_PASSWORD, **fields):
    url_path, secret = path.split("#")
    form = {"secret": secret, "password": password, "confirmation": password, **fields}
    return (client or Client()).post(url_path, form)


def test_first_admin_link_creates_admin_without_secret_in_request_urls(open_page_as):
    path = create_first_admin_link()
    page = open_page_as(None, "about:blank")
    request_urls = []
    page.on(
        "request",
        lambda request: request_urls.append(request.url + request.headers.get("referer", "")),
    )

    page.goto(path)
    page.get_by_label("Email").fill(" Admin@Example.com ")
    page.get_by_label("New password", exact=True).fill(PASSWORD)
    page.get_by_label("Confirm new password").fill(PASSWORD)
    page.get_by_role("button", name="Create admin").click()
    page.wait_for_url(lambda url: "welcome" not in url)
    page.goto("/people/")

    expect(page.get_by_role("rowheader")).to_contain_text("admin@example.com")
    assert path.split("#")[1] not in " ".join(request_urls)
    page.goto(path)
    expect(page.get_by_role("heading")).to_have_text("Invalid link")


def test_first_admin_link_expires_after_one_hour(time_machine):
    path = create_first_admin_link()
    time_machine.move_to(timezone.now() + timedelta(minutes=61))

    assert "Restart Tokendeck" in submit_link_form(path, email="admin@example.com").text
    assert not User.objects.exists()


def test_first_admin_link_is_invalid_once_admin_exists():
    path = create_first_admin_link()
    create_test_user("admin")

    assert "Invalid link" in submit_link_form(path, email="other@example.com").text
    assert User.objects.count() == 1
    assert create_first_admin_link() is None


def test_first_admin_is_redirected_to_connection_page():
    assert (
        submit_link_form(create_first_admin_link(), email="admin@example.com")["Location"]
        == "/connection/"
    )


def test_first_admin_is_redirected_to_overview_if_connected(connected):
    assert submit_link_form(create_first_admin_link(), email="admin@example.com")["Location"] == "/"


def test_first_admin_link_is_created_when_only_support_exists(support):
    assert create_first_admin_link()


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"password": "short"}, "too short"),
        ({"password": "1234567890123456"}, "numeric"),
        ({"password": "admin@example.com"}, "too similar"),
        ({"confirmation": "something else entirely"}, "do not match"),
        ({"email": "admin"}, "one email address"),
    ],
)
def test_invalid_form_does_not_consume_link(fields, expected_message):
    path = create_first_admin_link()

    assert (
        expected_message in submit_link_form(path, **{"email": "admin@example.com", **fields}).text
    )
    assert submit_link_form(path, email="admin@example.com").status_code == 302
    assert User.objects.get().is_admin


def test_stored_hash_is_not_valid_link_secret():
    secret = create_first_admin_link().split("#")[1]

    assert secret not in str(list(SignInLink.objects.values()))
    assert (
        "Invalid link" in submit_link_form(f"/welcome/#{SignInLink.objects.get().secret_hash}").text
    )


def test_sign_in_link_is_single_use_and_changes_nothing_until_redeemed(
    actor, support, client_as_support
):
    path = create_sign_in_link(actor=actor, user=support)
    assert client_as_support.get("/people/me/").status_code == 200

    new_client = Client()
    submit_link_form(path, new_client, email="other@example.com")

    assert support.email in new_client.get("/people/me/").text
    assert client_as_support.get("/people/me/").status_code == 302
    assert "Invalid link" in submit_link_form(path, password=PASSWORD).text
    assert User.objects.get(pk=support.pk).check_password(NEW_PASSWORD)
    actions = list(AuditEntry.objects.order_by("pk").values_list("action", flat=True))
    assert actions == ["person.link", "person.use_link", "person.sign_in"]


def test_new_sign_in_link_revokes_previous_link(actor, support):
    old_path = create_sign_in_link(actor=actor, user=support)
    new_path = create_sign_in_link(actor=actor, user=support)

    assert "Invalid link" in submit_link_form(old_path).text
    assert submit_link_form(new_path).status_code == 302


def test_sign_in_link_expires_after_three_days(actor, support, time_machine):
    path = create_sign_in_link(actor=actor, user=support)
    time_machine.move_to(timezone.now() + timedelta(days=3, minutes=1))

    assert "Ask an admin" in submit_link_form(path).text


def test_language_switch_keeps_link_secret(open_page_as):
    page = open_page_as(None, create_first_admin_link())
    page.fill("[name=email]", "invalid")
    page.click("[value=pt-br]")
    expect(page.locator("html[lang=pt-br] [name=email]")).to_have_value("")

    # A rejected form has no fragment in its URL.
    for name in ("email", "password", "confirmation"):
        page.fill(f"[name={name}]", NEW_PASSWORD)
    page.press("[name=confirmation]", "Enter")
    expect(page.locator(".errorlist")).to_be_visible()
    page.click("[value=ko]")
    expect(page.locator("html[lang=ko] [name=email]")).to_be_visible()
