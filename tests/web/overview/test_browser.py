"""The overview in a real browser, with real traffic through the gateway to the sandbox."""

import time
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
import requests
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from dashboard.tokens.jobs import sync_tokens
from dashboard.traffic.ingest.batches import ingest_pending_batches
from dashboard.traffic.models import RequestLog
from tests.fixtures.account import connect_to_sandbox
from tests.fixtures.users import PASSWORD

POLL_URL_PATTERN = "**/overview/panels/"
PIN_FAILURES_SCRIPT = """() => {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync("#failures { position: fixed; inset: 200px 0 auto; z-index: 100 }");
  document.adoptedStyleSheets = [sheet];
}"""


@pytest.fixture
def send_through_gateway(gateway):
    """Return a function that sends and ingests counted requests and returns their statuses."""

    def send_requests(token, times=1):
        url = f"{gateway.url}/v1/api/workflows"
        responses = [requests.get(url, headers=token.remote.headers) for _ in range(times)]
        gateway.flush_records()
        ingest_pending_batches()
        return [response.status_code for response in responses]

    return send_requests


def wait_for_polls(page, count):
    for _ in range(count):
        with page.expect_response(POLL_URL_PATTERN):
            pass


def test_raising_limit_stops_429s(
    time_machine, connected, add_token, send_through_gateway, open_page_as, admin
):
    time_machine.move_to(time.time())
    connected.is_old_version = True  # This version enforces the previous limit for 60 s.
    token = add_token("checkout", rate_limit=3)
    page = open_page_as(admin)
    expect(page.locator("#verdict")).to_contain_text("Errors and 429s are not observed.")

    assert send_through_gateway(token, 5) == [200, 200, 200, 429, 429]
    expect(page.locator("#verdict")).to_contain_text("checkout was rate limited 2 times")
    expect(page.locator("#announcer")).to_contain_text("checkout was rate limited")
    expect(page.locator("#budgets")).to_contain_text("3 / 3")

    page.get_by_role("button", name="Raise the limit…").click()
    expect(page.get_by_label("Requests per minute")).to_be_focused()
    assert int(page.get_by_label("Requests per minute").input_value()) > 3
    page.keyboard.type("60")
    page.keyboard.press("Enter")
    expect(page.locator("#budgets")).to_contain_text("Taking effect")
    assert token.remote.rate_limit == 60
    assert send_through_gateway(token) == [429]

    time_machine.shift(80)
    assert send_through_gateway(token, 5) == [200] * 5
    expect(page.locator("#verdict")).to_contain_text("No 429s seen since")
    expect(page.locator("#budgets")).to_contain_text("5 / 60")
    expect(page.locator("#budgets")).not_to_contain_text("Taking effect")


def test_limit_editor_scrolls_save_button_into_view(fill_slots, open_page_as, admin):
    fill_slots()
    page = open_page_as(admin, viewport={"width": 1440, "height": 700})
    last_button = page.locator(".limit-editor button").last
    last_button.evaluate("button => button.scrollIntoView({ block: 'end' })")
    last_button.click()
    expect(page.get_by_role("button", name="Save")).to_be_in_viewport(ratio=1)


def test_support_sees_429s_and_cannot_edit(add_token, send_through_gateway, open_page_as, support):
    token = add_token("checkout", rate_limit=1)
    page = open_page_as(support)
    send_through_gateway(token, 2)
    expect(page.locator("#failures")).to_contain_text("An admin can raise it")
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    assert page.goto(f"/tokens/{token.pk}/limit/").status == 403


def test_new_verdict_is_announced(sandbox, open_page_as, support):
    page = open_page_as(support)
    expect(page.get_by_text("Ask an admin to connect it.")).to_be_visible()
    connect_to_sandbox(sandbox)
    expect(page.locator("#announcer")).to_contain_text("429s are not observed.")


def test_failed_request_shows_alert(token, open_page_as, admin):
    page = open_page_as(admin)
    page.route("**/limit/", lambda route: route.fulfill(status=502))
    page.get_by_role("button", name="Change the limit of checkout").click()
    expect(page.get_by_role("alert")).to_contain_text("The request failed.")


def test_polling_preserves_input_focus_and_selection(
    token, send_through_gateway, open_page_as, admin
):
    send_through_gateway(token)
    page = open_page_as(admin)
    page.get_by_role("button", name="Change the limit of checkout").click()
    field = page.get_by_label("Requests per minute")
    expect(field).to_be_focused()
    page.keyboard.type("1")
    send_through_gateway(token)
    wait_for_polls(page, 3)
    expect(page.locator("#budgets")).to_contain_text("2 / 30")
    page.keyboard.type("1")
    expect(field).to_have_value("11")
    page.keyboard.press("Escape")
    expect(field).to_have_count(0)

    countdown = page.get_by_text("resets in")
    countdown.select_text()
    selected = page.evaluate("getSelection().toString()")
    send_through_gateway(token)
    wait_for_polls(page, 3)
    expect(page.locator("#budgets")).to_contain_text("3 / 30")
    assert page.evaluate("getSelection().toString()") == selected != ""
    expect(page.locator("#announcer")).to_be_empty()


def test_failure_rows_keep_order_while_hovered(
    add_token, send_through_gateway, open_page_as, support
):
    send_through_gateway(add_token("first", rate_limit=1), 3)
    page = open_page_as(support)
    # The new token's row would otherwise move the list from under the pointer.
    page.evaluate(PIN_FAILURES_SCRIPT)
    subjects = page.locator("#failures .subject")
    subjects.hover()
    send_through_gateway(add_token("larger", rate_limit=1), 9)
    expect(subjects).to_have_count(2)
    assert subjects.all_inner_texts() == ["first", "larger"]
    page.mouse.move(0, 0)
    expect(subjects).to_have_text(["larger", "first"])


def test_hidden_tab_does_not_poll(token, open_page_as, support):
    page = open_page_as(support, "/healthz")
    page.clock.install()
    page.add_init_script(
        """window.isHidden = true; window.polls = 0;
        Object.defineProperty(document, "hidden", {get: () => isHidden});
        document.addEventListener("htmx:before:request", () => polls++);"""
    )
    page.goto("/")
    page.clock.run_for(5_000)
    assert page.evaluate("polls") == 0
    with page.expect_response(POLL_URL_PATTERN):
        page.evaluate("isHidden = false")


def test_each_source_outage_shows_and_clears_banner(
    time_machine, connected, token, send_through_gateway, gateway, site, open_page_as, support
):
    time_machine.move_to(time.time())
    send_through_gateway(token)
    page = open_page_as(support)
    banners = page.locator(".banner:visible")
    expect(banners).to_have_count(0)

    site.stop()
    try:
        expect(banners).to_contain_text(["web server is not responding"])
    finally:
        site.start()
    expect(banners).to_have_count(0)

    gateway.stop()
    expect(banners).to_contain_text(["The gateway is not reporting."])
    expect(page.locator("#budgets")).to_contain_text("1 / 30 stale")
    gateway.start()
    expect(banners).to_have_count(0)

    connected.stop()
    sync_tokens()
    expect(banners).to_contain_text(["Nodaro could not be reached."])
    expect(page.locator("#budgets")).to_contain_text("checkout")
    connected.start()
    time_machine.shift(10)
    sync_tokens()
    expect(banners).to_have_count(0)


def test_expired_session_redirects_to_sign_in_and_back(token, open_page_as, support, site):
    page = open_page_as(support, "/gateway/?from=alert")
    Session.objects.all().delete()
    page.wait_for_url("**/auth/login/**")
    expect(page.locator("#latest-request")).to_have_count(0)
    page.locator("[name=login]").fill(support.email)
    page.locator("[name=password]").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site.url}/gateway/?from=alert")


def test_times_match_in_browser_zone_and_utc(
    add_token, send_through_gateway, open_page_as, support
):
    send_through_gateway(add_token("checkout", rate_limit=1), 2)
    rate_limited_at = RequestLog.objects.get(status=429).sent_at
    page = open_page_as(support, timezone_id="Asia/Seoul")

    def assert_times_in_zone(zone):
        for panel in ("#verdict", "#failures"):
            expect(page.locator(panel)).to_contain_text(
                f"{rate_limited_at.astimezone(zone):%H:%M %Z}"
            )

    assert_times_in_zone(ZoneInfo("Asia/Seoul"))
    page.locator(".menu summary").click()
    page.get_by_role("button", name="UTC").click()
    assert_times_in_zone(UTC)
