"""Keyboard-only use of the page shell and the main tasks."""

import re

from playwright.sync_api import expect

from dashboard.rotation.models import Rotation
from tests.fixtures.users import PASSWORD

MAX_TAB_PRESSES = 60


def tab_to(control):
    expect(control).to_be_visible()
    for _ in range(MAX_TAB_PRESSES):
        if control.evaluate("control => control.matches(':focus-visible')"):
            return
        control.page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {control}")


def activate_by_keyboard(page, role, name):
    tab_to(page.get_by_role(role, name=name, exact=True))
    page.keyboard.press("Enter")


def test_first_tab_focuses_skip_link(open_page_as, admin, token):
    page = open_page_as(admin, "/tokens/")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_in_viewport(ratio=1)
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("main :focus")).to_have_count(1)


def test_menu_closes_on_escape_and_focus_loss(open_page_as, admin, token):
    page = open_page_as(admin, "/tokens/")
    menu, sign_out = page.locator(".menu summary"), page.get_by_role("button", name="Sign out")
    tab_to(menu)
    for key in ("Escape", "Tab"):
        expect(menu).to_be_focused()
        page.keyboard.press("Enter")
        tab_to(sign_out)
        page.keyboard.press(key)
        expect(sign_out).to_be_hidden()


def test_limit_editor_restores_focus_on_cancel_and_save(open_page_as, admin, token):
    page = open_page_as(admin)
    edit_button = page.get_by_role("button", name="Change the limit of checkout")
    tab_to(edit_button)
    for key, expected_limit in [("Escape", 30), ("Enter", 45)]:
        page.keyboard.press("Enter")
        expect(page.get_by_label("Requests per minute")).to_be_focused()
        page.keyboard.type("45")
        page.keyboard.press(key)
        expect(edit_button).to_be_focused()
        assert token.remote.rate_limit == expected_limit


def test_rotation_starts_through_reauthentication_dialog(open_page_as, admin, token):
    page = open_page_as(admin, f"/tokens/{token.pk}/", recent=False)
    activate_by_keyboard(page, "link", "Rotate")
    activate_by_keyboard(page, "button", "Create the new token")
    expect(page.get_by_label("Password")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Create the new token")).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_label("Password")).to_be_focused()
    page.keyboard.type(f"{PASSWORD}\n")
    expect(page.get_by_role("heading", name="Store the new secret")).to_be_focused()
    activate_by_keyboard(page, "button", "I have stored it")
    expect(page.get_by_role("heading", name="New secret stored")).to_be_visible()
    assert Rotation.objects.get().old == token


def test_request_log_filters_and_expands_row(open_page_as, support, token, add_token, traffic):
    traffic.send_rate_limited(token)
    traffic.send_requests(add_token("reports"), times=2)
    traffic.flush_and_ingest()
    page = open_page_as(support, "/requests/")
    tab_to(page.get_by_label("Token", exact=True))
    page.keyboard.type("check")
    activate_by_keyboard(page, "button", "Filter")

    expect(page).to_have_url(re.compile(f"token={token.pk}"))
    tab_to(page.locator(".log-row summary"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("What to do")).to_be_visible()
