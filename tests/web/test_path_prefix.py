"""The dashboard under a path, behind nginx, which either strips the path or passes it on."""

import re
from html import unescape
from urllib.parse import urldefrag, urljoin, urlsplit

import pytest
import requests
from django.core.management import call_command
from playwright.sync_api import expect

from dashboard.alerts.outbox import deliver_alerts
from dashboard.users.sign_in_links import create_first_admin_link
from tests.core.test_config import isolated_environment, load_settings  # noqa: F401
from tests.fixtures.network import find_free_port
from tests.fixtures.users import PASSWORD, create_signed_in_client
from tests.web.test_page_accessibility import iter_urls, sample_object_ids  # noqa: F401

PREFIX = "/Ops/deck"
URL_ATTRIBUTE_PATTERN = re.compile(r'\s([\w:-]+)="(/[^"]*)"')
FETCHED_ATTRIBUTES = {"href", "src", "hx-get"}


@pytest.fixture(params=["/", ""], ids=["stripped", "passed_on"])
def public_url(request, site, settings, start_reverse_proxy):
    """Apply each setting that TOKENDECK_PUBLIC_URL changes, and start nginx."""
    port = find_free_port()
    url = f"https://localhost:{port}{PREFIX}"
    defaults = load_settings()
    for name, value in load_settings(TOKENDECK_PUBLIC_URL=f"{url}/").items():
        if name.isupper() and not name.startswith("_") and value != defaults.get(name):
            setattr(settings, name, value)
    location = f"location {PREFIX}/ {{ proxy_pass {site.url}{request.param}; }}"
    start_reverse_proxy(port, f"{location} location / {{ return 404; }}")
    return url


@pytest.fixture
def session(private_ca):
    with requests.Session() as session:
        session.trust_env, session.verify = False, str(private_ca.ca_file)
        yield session


def list_urls(response):
    """List the attribute or header name, and the value, of each local URL in `response`."""
    is_html = "html" in response.headers.get("Content-Type", "")
    urls = URL_ATTRIBUTE_PATTERN.findall(response.text) if is_html else []
    urls += [("href", response.headers.get(name, "")) for name in ("Location", "HX-Redirect")]
    # Form values can be Nodaro's routes.
    return [
        (name, unescape(url))
        for name, url in urls
        if url.startswith("/") and not url.startswith("/v1/")
    ]


def test_crawl_finds_no_url_outside_prefix(
    sample_object_ids,  # noqa: F811
    webhook_destination,
    public_url,
    session,
    admin,
    settings,
):
    deliver_alerts()
    cookie_name = settings.SESSION_COOKIE_NAME
    session.cookies.set(cookie_name, create_signed_in_client(admin).cookies[cookie_name].value)
    seed_urls = {public_url + path for path in [*iter_urls(sample_object_ids), "/tokens", "/none/"]}
    alert_urls = {alert["message"].split()[-1] for alert in webhook_destination.received}
    pending_urls, statuses, linked_urls = {*seed_urls, *alert_urls}, {}, set(alert_urls)
    visited_paths, outside_urls = {urlsplit(url).path for url in pending_urls}, set()

    while pending_urls:
        url = pending_urls.pop()
        response = session.get(url, allow_redirects=False)
        statuses[url] = response.status_code
        for name, link in list_urls(response):
            target = urldefrag(urljoin(url, link)).url
            if not link.startswith(f"{PREFIX}/"):
                outside_urls.add((url, name, link))
            elif name in FETCHED_ATTRIBUTES:
                linked_urls.add(target)
                if urlsplit(target).path not in visited_paths:
                    visited_paths.add(urlsplit(target).path)
                    pending_urls.add(target)

    assert outside_urls == set()
    assert {url for url in linked_urls if statuses.get(url) == 404} == set()
    # The `site` fixture runs no readiness monitor.
    assert {url for url, status in statuses.items() if status >= 500} <= {f"{public_url}/readyz"}
    assert alert_urls
    assert {statuses[url] for url in alert_urls} == {200}
    assert statuses[f"{public_url}/static/js/page.js"] == 200


def test_single_sign_on_returns_to_prefix(public_url, session, oidc_provider, admin):
    response = session.get(f"{public_url}/auth/sso/")

    assert (response.url, response.status_code) == (f"{public_url}/", 200)
    redirect_uri = oidc_provider.last_authorization_params["redirect_uri"]
    assert redirect_uri == f"{public_url}/auth/sso/callback/"


def test_browser_stays_under_prefix(public_url, connected, new_context):
    context = new_context(ignore_https_errors=True)
    page, failures = context.new_page(), []
    page.on("pageerror", failures.append)
    page.on("response", lambda response: response.status >= 400 and failures.append(response.url))

    page.goto(public_url + create_first_admin_link())
    page.get_by_label("Email").fill("admin@example.com")
    for field in page.get_by_label("New password").all():
        field.fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{public_url}/")
    with page.expect_response(lambda response: "hx-request" in response.request.headers) as poll:
        pass
    assert poll.value.url.startswith(f"{public_url}/")
    cookie_paths = {cookie["name"]: cookie["path"] for cookie in context.cookies()}
    assert {"tokendeck_session", "tokendeck_csrf", "tokendeck_zone"} <= set(cookie_paths)
    assert set(cookie_paths.values()) == {PREFIX}

    # The session has ended, and a cookie remains from an installation at the host's root.
    context.clear_cookies()
    context.add_cookies(
        [{"name": "tokendeck_session", "value": "x" * 32, "domain": "localhost", "path": "/"}]
    )
    page.wait_for_url(f"{public_url}/auth/login/?next={PREFIX}/")
    page.get_by_label("Email").fill("admin@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{public_url}/")
    page.get_by_role("link", name="Audit", exact=True).click()
    expect(page).to_have_url(f"{public_url}/audit/")
    assert failures == []


def test_recover_prints_link_under_prefix(public_url, admin, capsys):
    call_command("recover", admin.email)

    assert f"{public_url}/welcome/#" in capsys.readouterr().out


def test_health_check_needs_no_prefix_or_known_host(public_url, site):
    assert requests.get(f"{site.url}/healthz", headers={"Host": "replica"}).status_code == 200
