from django.test import Client
from playwright.sync_api import expect

from tests.fixtures.users import PASSWORD


def test_csrf_failure_page_links_to_fresh_form(open_page_as, admin):
    page = open_page_as(None, "/people/me/")

    def sign_in():
        page.get_by_label("Email").fill(admin.email)
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")

    page.context.clear_cookies()
    sign_in()
    expect(page.get_by_role("heading")).to_have_text("Nothing was changed")
    page.get_by_role("link", name="Reload the page").click()
    sign_in()

    expect(page).to_have_url("/people/me/")


def test_sign_in_rate_limit_page_links_to_sign_in(database):
    responses = [Client().post("/auth/login/") for _ in range(31)]

    assert [response.status_code for response in responses[-2:]] == [200, 429]
    assert 'href="/auth/login/">Try again<' in responses[-1].text
