import re

import pytest
from django.test import Client
from playwright.sync_api import expect

from dashboard.audit.models import AuditEntry
from dashboard.users.models import SignInLink, User
from tests.fixtures.users import PASSWORD, create_signed_in_client, create_test_user, is_signed_in
from tests.web.users.authenticator import enable_two_factor


def find_sign_in_link(response):
    return re.search(r">(http[^<]+/welcome/)#([^<]+)<", response.text)


def test_add_user_shows_sign_in_link_once(client_as_admin, settings):
    settings.PUBLIC_URL = "http://tokendeck.example.com:8080"
    form = {"email": "Support <New@Example.com>", "role": "support"}

    url, secret = find_sign_in_link(client_as_admin.post("/people/", form, follow=True)).groups()

    assert url == "http://tokendeck.example.com:8080/welcome/"
    assert secret not in client_as_admin.get("/people/").text + str(
        list(AuditEntry.objects.values())
    )
    new_user_client = Client()
    new_user_client.post(
        "/welcome/", {"secret": secret, "password": PASSWORD, "confirmation": PASSWORD}
    )
    assert "new@example.com" in new_user_client.get("/people/me/").text


def test_new_link_warns_about_loopback_url_and_two_factor_reset(
    client_as_admin, support, client_as_support, settings
):
    def get_link_warnings():
        page = client_as_admin.post(f"/people/{support.pk}/link/", follow=True).text
        return "only on this machine" in page, "disables their two-factor" in page

    assert get_link_warnings() == (True, False)
    settings.PUBLIC_URL = "http://127.0.0.1:8000"  # The default that `serve` sets.
    assert get_link_warnings() == (True, False)
    settings.PUBLIC_URL = "http://tokendeck.example.com"
    enable_two_factor(client_as_support)
    assert get_link_warnings() == (False, True)


def test_menu_hides_removal_and_demotion_for_only_admin(open_page_as, admin, support):
    page = open_page_as(admin, "/people/")
    page.get_by_role("row", name=admin.email).get_by_text("Manage").click()
    expect(page.get_by_role("button", name="Create sign-in link")).to_be_visible()
    expect(page.get_by_role("link", name="Remove…")).to_have_count(0)
    expect(page.get_by_role("button", name="Change to support")).to_have_count(0)
    page.keyboard.press("Escape")

    page.get_by_role("row", name=support.email).get_by_text("Manage").click()
    page.get_by_role("button", name="Change to admin").click()
    expect(page.get_by_text("support@example.com now has the role Admin.")).to_be_visible()

    page.get_by_role("row", name=admin.email).get_by_text("Manage").click()
    expect(page.get_by_role("link", name="Remove…")).to_be_visible()


def test_add_user_rejects_duplicate_email(client_as_admin, support):
    response = client_as_admin.post("/people/", {"email": support.email.upper(), "role": "admin"})

    assert "has already been added" in response.text
    assert not User.objects.get(pk=support.pk).is_admin
    assert not SignInLink.objects.exists()


def test_role_change_applies_on_next_request(client_as_admin, support, client_as_support):
    for role, expected_status in [("admin", 200), ("support", 403)]:
        client_as_admin.post(f"/people/{support.pk}/role/", {"role": role})
        assert client_as_support.get("/people/").status_code == expected_status

    entry = AuditEntry.objects.order_by("pk").first()
    assert (entry.actor_name, entry.old, entry.new) == ("admin@example.com", "support", "admin")


def test_removal_ends_session_even_if_email_is_reused(client_as_admin, support, client_as_support):
    client_as_admin.post(f"/people/{support.pk}/remove/")
    create_test_user("support")

    assert not is_signed_in(client_as_support)
    assert AuditEntry.objects.get().subject_label == support.email


@pytest.mark.parametrize("action", ["remove", "role"])
def test_last_admin_cannot_be_removed_or_demoted(client_as_admin, admin, action):
    response = client_as_admin.post(
        f"/people/{admin.pk}/{action}/", {"role": "support"}, follow=True
    )

    assert "is the last admin" in response.text
    assert User.objects.get().is_admin


def test_last_admin_check_ignores_admin_with_unused_link(client_as_admin, admin):
    client_as_admin.post("/people/", {"email": "new@example.com", "role": "admin"})

    assert (
        "is the last admin" in client_as_admin.post(f"/people/{admin.pk}/remove/", follow=True).text
    )


@pytest.mark.parametrize("action", ["remove", "role"])
def test_admin_removal_or_demotion_revokes_links_they_created(client_as_admin, admin, action):
    departing_admin = create_test_user("admin", "departing@example.com")
    secret = find_sign_in_link(
        create_signed_in_client(departing_admin).post(f"/people/{admin.pk}/link/", follow=True)
    )[2]

    client_as_admin.post(f"/people/{departing_admin.pk}/{action}/", {"role": "support"})

    assert "Invalid link" in Client().post("/welcome/", {"secret": secret}).text


def test_user_list_query_count_is_bounded(client_as_admin, django_assert_max_num_queries):
    for index in range(20):
        create_test_user("support", f"support{index}@example.com")

    with django_assert_max_num_queries(12):
        assert "support19@example.com" in client_as_admin.get("/people/").text
