"""Pages and actions while the database rejects writes."""

import time

import pytest
from django.test import Client
from django.urls import get_resolver
from playwright.sync_api import expect

from dashboard.core import lock_timeout
from dashboard.users.models import FormSubmission, User
from tests.fixtures.database_faults import block_writes
from tests.fixtures.users import is_signed_in, sign_in
from tests.web.test_access import iter_routes

NOT_RECORDED = "This action could not be recorded"


@pytest.fixture
def short_lock_timeout(database, monkeypatch):
    monkeypatch.setattr(lock_timeout, "LOCK_TIMEOUT_MILLISECONDS", 10)
    with lock_timeout.limit_lock_wait():
        yield


@pytest.mark.postgresql
def test_every_page_is_readable_while_locked(
    client_as_admin, token, rotation, traffic, settings, short_lock_timeout
):
    traffic.send_requests(token, times=40)
    traffic.flush_and_ingest()
    settings.METRICS_KEY = "key"
    paths = [route.build_path(token) for route in iter_routes(get_resolver())]
    paths += [route.build_path(rotation) for route in iter_routes(get_resolver())]

    def read_statuses():
        statuses = {}
        for index, client in enumerate([client_as_admin, Client()]):
            for path in dict.fromkeys(paths):
                response = client.get(path, headers={"Authorization": "Bearer key"})
                response.getvalue()  # Runs the queries of a streamed export.
                statuses[index, path] = response.status_code
        return statuses

    with block_writes():
        statuses = read_statuses()

    assert statuses == read_statuses()


@pytest.mark.postgresql
def test_page_with_flash_message_is_readable_while_locked(client_as_admin, support):
    client_as_admin.post(f"/people/{support.pk}/role/", {"role": "admin"})

    with block_writes():
        started_at = time.monotonic()
        assert "now has the role" in client_as_admin.get("/people/").text
        assert time.monotonic() - started_at < 5

    client_as_admin.get("/people/")
    assert "now has the role" not in client_as_admin.get("/people/").text


@pytest.mark.postgresql
def test_sign_in_while_locked_reports_database_not_throttle(client, admin, short_lock_timeout):
    with block_writes():
        response = sign_in(client, admin.email)

    assert response.status_code == 503
    assert NOT_RECORDED in response.text
    assert "The database is locked" in response.text
    sign_in(client, admin.email)
    assert is_signed_in(client)


@pytest.mark.postgresql
def test_action_while_locked_says_it_was_not_recorded(client_as_admin, short_lock_timeout):
    with block_writes():
        response = client_as_admin.post("/people/", {"email": "new@example.com", "role": "support"})

    assert (response.status_code, NOT_RECORDED in response.text) == (503, True)
    assert User.objects.count() == 1


def test_htmx_action_while_locked_shows_banner(
    open_page_as, admin, token, readiness_monitor, monotonic_clock
):
    page = open_page_as(admin, "/tokens/")
    with block_writes():
        for _ in range(2):
            monotonic_clock.seconds += 3
            readiness_monitor.check_readiness()
        page.locator("[hx-get*='limit']").first.click()
        page.locator(".limit-editor input[autofocus]").fill("60")
        page.keyboard.press("Enter")

        expect(page.get_by_text(NOT_RECORDED)).to_be_visible(timeout=20_000)
        expect(page.locator("#failed")).to_be_hidden()
        expect(page.locator("#database_locked")).to_be_visible()
    assert token.remote.rate_limit == 30


def test_page_view_with_unknown_submission_cookie_stores_no_row(client, admin):
    client.cookies["tokendeck_session_submission"] = "redirecting.unknown"

    assert client.get("/auth/login/").status_code == 200
    assert not FormSubmission.objects.exists()
