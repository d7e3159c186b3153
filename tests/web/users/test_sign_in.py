from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.contrib.sessions.models import Session
from django.test import Client
from django.utils import timezone
from playwright.sync_api import expect

from dashboard.audit.models import AuditEntry
from dashboard.users.errors import IncorrectPasswordError
from tests.fixtures.users import (
    PASSWORD,
    create_signed_in_client,
    create_test_user,
    is_signed_in,
    sign_in,
)


@pytest.mark.parametrize(
    "raw_email", ["admin@example.com", " Admin@Example.COM\n", "ａｄｍｉｎ＠ｅｘａｍｐｌｅ．ｃｏｍ"]
)
def test_sign_in_normalizes_email(client, admin, raw_email):
    sign_in(client, raw_email)

    assert is_signed_in(client)
    assert set(client.cookies) == {"tokendeck_session", "tokendeck_csrf"}


def test_unknown_email_and_incorrect_password_get_same_error(client, admin):
    for email in (admin.email, "unknown@example.com"):
        assert "Incorrect email or password." in sign_in(client, email, "wrong").text
    assert not is_signed_in(client)


def test_sign_in_is_audited_with_ip_address_for_known_users_only(client, admin):
    sign_in(client, "unknown@example.com", "wrong")
    sign_in(client, admin.email, "wrong")
    sign_in(client, admin.email)

    failed_entry, successful_entry = entries = AuditEntry.objects.order_by("pk")
    assert [(entry.subject_label, entry.new) for entry in entries] == [
        (admin.email, "127.0.0.1")
    ] * 2
    assert isinstance(failed_entry.failure, IncorrectPasswordError)
    assert successful_entry.failure is None


def test_five_failures_throttle_email_for_five_minutes(client, admin, time_machine):
    for index in range(5):
        sign_in(Client(REMOTE_ADDR=f"192.0.2.{index}"), admin.email.upper(), "wrong")

    assert "Too many failed attempts" in sign_in(client, admin.email).text
    time_machine.move_to(timezone.now() + timedelta(seconds=301))
    sign_in(client, admin.email)
    assert is_signed_in(client)


@pytest.mark.parametrize(
    ("proxies", "is_allowed"), [([], False), ([ip_network("127.0.0.1")], True)]
)
def test_throttle_uses_forwarded_ip_only_from_trusted_proxy(admin, settings, proxies, is_allowed):
    settings.TRUSTED_PROXIES = proxies
    throttled_client = Client(headers={"X-Forwarded-For": "192.0.2.1"})
    for index in range(10):
        sign_in(throttled_client, f"guess{index}@example.com", "wrong")
    other_client = Client(headers={"X-Forwarded-For": "192.0.2.2"})

    sign_in(other_client, admin.email)

    assert is_signed_in(other_client) == is_allowed


def test_sign_in_page_mentions_first_admin_link_until_admin_exists(client, database):
    assert "There is no admin yet" in client.get("/auth/login/").text
    create_test_user("admin")
    assert "There is no admin yet" not in client.get("/auth/login/").text


def test_sign_out_deletes_server_session(client_as_admin):
    cloned_client = Client()
    cloned_client.cookies["tokendeck_session"] = client_as_admin.cookies["tokendeck_session"].value

    client_as_admin.post("/auth/logout/")

    assert not is_signed_in(cloned_client)


def test_stored_session_key_is_not_valid_cookie(client, client_as_admin):
    client.cookies["tokendeck_session"] = Session.objects.get().session_key

    assert is_signed_in(client_as_admin)
    assert not is_signed_in(client)


def test_password_change_ends_only_other_sessions(support, client_as_support):
    other_client = create_signed_in_client(support)

    def change_password(password):
        return client_as_support.post(
            "/people/me/password/", {"password": password, "confirmation": password}
        )

    assert "too short" in change_password("short").text
    assert is_signed_in(other_client)
    change_password("a longer and newer password")

    assert is_signed_in(client_as_support)
    assert not is_signed_in(other_client)
    assert AuditEntry.objects.get().action == "person.password"


def test_expired_session_redirects_htmx_request_to_sign_in_and_back(open_page_as, admin):
    page = open_page_as(admin, "/people/?shown=all")
    Session.objects.all().delete()

    page.evaluate("void htmx.ajax('GET', '/auth/confirm/', 'main')")
    page.wait_for_url(lambda url: "/auth/login/" in url)
    page.get_by_label("Email").fill(admin.email)
    page.get_by_label("Password").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Incorrect email or password.")
    expect(page.get_by_label("Password")).to_be_focused()
    page.keyboard.insert_text(PASSWORD)
    page.keyboard.press("Enter")

    expect(page).to_have_url("/people/?shown=all")


@pytest.mark.parametrize("next_url", ["http://[", "http://localhost/", "//localhost/"])
def test_sign_in_ignores_external_or_invalid_next_url(client, admin, next_url):
    assert client.get("/auth/login/", {"next": next_url}).status_code == 200
    assert sign_in(client, admin.email, next=next_url)["Location"] == "/"
