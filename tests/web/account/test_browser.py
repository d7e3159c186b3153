import json
import socket

import pytest
from playwright.sync_api import expect

from dashboard.account import credentials
from dashboard.account.client import get_connected_api
from dashboard.account.models import Connection
from dashboard.nodaro.errors import LoginExpiredError
from dashboard.users.sign_in_links import create_first_admin_link
from tests.fixtures.users import PASSWORD


@pytest.fixture
def page(open_page_as, admin):
    return open_page_as(admin, "/connection/")


@pytest.fixture
def cloud(sandbox):
    sandbox.password_sign_in = False
    return sandbox


@pytest.fixture
def unreachable_redirect_url(monkeypatch):
    """A URL on a reserved port with no listener."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}/"
        monkeypatch.setattr(credentials, "FALLBACK_REDIRECT_URL", address)
        yield address


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def enter_address(page, address):
    page.get_by_label("Nodaro URL").fill(address)
    click_button(page, "Continue")


def enter_password(page, email, password):
    page.get_by_label("Nodaro email").fill(email)
    page.get_by_label("Nodaro password").fill(password)
    click_button(page, "Connect")


def switch_origin(page, origin):
    """Copy the signed-in session to another origin of the same dashboard."""
    cookies = [
        {"name": cookie["name"], "value": cookie["value"]} for cookie in page.context.cookies()
    ]
    page.context.clear_cookies()
    page.context.add_cookies([{**cookie, "url": origin} for cookie in cookies])
    page.goto(f"{origin}/connection/")


def expect_connected(page):
    expect(page.get_by_text("Connected to Nodaro as owner@example.com.")).to_be_visible()
    assert Connection.get_current().state == "ok"


def test_first_run_connects_and_preserves_input_after_error(open_page_as, sandbox):
    sandbox.add_token("checkout")
    page = open_page_as(None, create_first_admin_link())
    page.get_by_label("Email").fill("admin@example.com")
    for field in page.get_by_label("New password").all():
        field.fill(PASSWORD)
    click_button(page, "Create admin")

    enter_address(page, "my nodaro")
    expect(page.get_by_role("alert")).to_contain_text("Enter a valid URL")
    enter_address(page, f" 127.0.0.1:{sandbox.port}/settings/api ")
    expect(page.get_by_text(f"Sent once to {sandbox.supabase_url}")).to_be_visible()

    enter_password(page, sandbox.email, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("did not accept that email and password")
    expect(page.get_by_label("Nodaro email")).to_have_value(sandbox.email)

    enter_password(page, sandbox.email, sandbox.password)
    expect_connected(page)
    expect(page.get_by_role("link", name="checkout").first).to_be_visible()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_google_sign_in_redirects_back_on_loopback(open_page_as, admin, site, cloud, host):
    page = open_page_as(admin, "about:blank")
    switch_origin(page, f"http://{host}:{site.port}")
    enter_address(page, cloud.url)
    page.get_by_role("link", name="Continue with Google").click()
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_text("The sign-in was cancelled")).to_be_visible()

    page.get_by_role("link", name="Continue with Google").click()
    page.get_by_role("link", name=f"Continue as {cloud.email}").click()
    expect_connected(page)
    assert page.url == f"http://{host}:{site.port}/"


def test_google_sign_in_accepts_pasted_url_on_remote_dashboard(
    open_page_as, admin, site, cloud, unreachable_redirect_url, settings
):
    # As the browser's proxy, the dashboard is reached under a name that is not loopback.
    settings.ALLOWED_HOSTS = [*settings.ALLOWED_HOSTS, "tokendeck.example.com"]
    page = open_page_as(admin, "about:blank", proxy={"server": site.url, "bypass": "127.0.0.1"})
    switch_origin(page, "http://tokendeck.example.com")
    enter_address(page, cloud.url)

    with page.expect_popup() as popup:
        page.get_by_role("link", name="Continue with Google").click()
    with popup.value.expect_event("requestfailed") as failed_request:
        popup.value.get_by_role("link", name=f"Continue as {cloud.email}").click()
    assert failed_request.value.url.startswith(unreachable_redirect_url)

    page.get_by_label("Redirect URL").fill(failed_request.value.url)
    click_button(page, "Connect with this URL")
    expect_connected(page)


def test_cookie_sign_in_accepts_chunks_after_manual_supabase_entry(page, cloud):
    cloud.config_js = "window.__NODARO_RUNTIME__ = {};"
    enter_address(page, cloud.url)
    page.get_by_label("Supabase URL").fill(f"{cloud.supabase_url}/auth/v1/user")
    page.get_by_label("Public key").fill(cloud.anon_key)
    click_button(page, "Continue")

    first_chunk, *other_chunks = cloud.logins.create_cookies(cloud.user, chunk_size=300).values()
    page.get_by_text("Paste the login cookie").click()
    page.get_by_label("Login cookie").fill(first_chunk)
    click_button(page, "Connect with this cookie")
    expect(page.get_by_role("alert")).to_contain_text("The cookie is incomplete")

    page.get_by_label("Login cookie").press("Control+End")
    page.keyboard.insert_text(json.dumps(other_chunks))
    click_button(page, "Connect with this cookie")
    expect_connected(page)


def test_changed_url_is_confirmed_before_password_prompt(connected, page):
    new_url = f"http://localhost:{connected.port}"
    page.get_by_role("link", name="Change URL").click()
    enter_address(page, new_url)
    expect(page.get_by_text(f"to {new_url}, not {connected.url}.")).to_be_visible()

    click_button(page, "Accept and continue")
    expect(page.get_by_label("Nodaro password")).to_be_focused()
    enter_password(page, connected.email, connected.password)

    expect_connected(page)
    assert Connection.get_current().api_url == new_url


def test_expired_login_reconnects_from_banner_then_disconnects(connected, open_page_as, admin):
    other = connected.add_user("other@example.com")
    connected.logins.end_all()
    with pytest.raises(LoginExpiredError):
        get_connected_api().list_tokens()
    page = open_page_as(admin, "/")
    page.get_by_role("link", name="Reconnect", exact=True).click()
    click_button(page, "Reconnect")
    expect(page.get_by_label("Nodaro email")).to_have_value(connected.email)

    enter_password(page, other.email, other.password)
    expect(page.get_by_role("alert")).to_contain_text("needs a separate installation")
    enter_password(page, connected.email, connected.password)
    expect_connected(page)

    page.goto("/connection/")
    page.get_by_role("link", name="Disconnect").click()
    click_button(page, "Disconnect")
    expect(page.get_by_text("login was revoked and erased")).to_be_visible()
    assert connected.logins.live == []
