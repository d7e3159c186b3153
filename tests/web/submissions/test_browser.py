"""A double click on every form, and the browser's handling of other repeated submissions."""

import re
from urllib.parse import urlsplit

import pytest
from django.middleware.csrf import CsrfViewMiddleware
from django.urls import get_resolver, resolve
from playwright.sync_api import expect

from dashboard.users import two_factor
from tests.web.submissions.scenarios import SCENARIOS
from tests.web.test_access import iter_routes

POST_FORM_TAG = re.compile(r'<form\b[^>]*(?:method="post"|hx-post|form_attributes\.html)')
# These do not reject a POST, but no form submits to them.
VIEWS_WITHOUT_FORM = {"alerts:settings", "mfa_index", "mfa_view_recovery_codes"}


class ScenarioDriver:
    """The page of a scenario. `driver[name]` is the value of a fixture."""

    def __init__(self, request):
        self.load_fixture = request.getfixturevalue

    def __getitem__(self, name):
        return self.load_fixture(name)

    def open_page(self, path, *, anonymous=False, **options):
        self.page = self["open_page_as"](None if anonymous else self["admin"], path, **options)
        return self

    def fill_form(self, button=None, **fields):
        """Fill in `fields` and return `button`: a label, a selector, or by default the first."""
        for name, value in fields.items():
            self.page.fill(f"main [name={name}]", value)
        if button is None or button.startswith("["):
            locator = self.page.locator(button or "main form button:not([type=button])").first
        else:
            locator = self.page.get_by_role("button", name=button, exact=True)
        locator.wait_for()
        self.page.wait_for_load_state()
        return locator


@pytest.fixture
def ui(request, site):
    return ScenarioDriver(request)


@pytest.fixture
def processed_views(monkeypatch):
    """Return the list of view names of the POSTs that were not deduplicated."""
    view_names, check_token = [], CsrfViewMiddleware._check_token

    def record_view(middleware, request):
        view_names.append(request.resolver_match.view_name)
        check_token(middleware, request)

    monkeypatch.setattr(CsrfViewMiddleware, "_check_token", record_view)
    return view_names


def duplicate_posts(page):
    """Send each POST of `page` twice. Return the list of view names that the page posted to."""
    view_names = []

    def send_twice(route):
        if route.request.method == "POST":
            view_names.append(resolve(urlsplit(route.request.url).path).view_name)
            route.fetch(max_redirects=0)
        route.continue_()

    page.route(lambda url: "/static/" not in url, send_twice)
    return view_names


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda item: f"{item.view_name}-{item.form}")
def test_double_click_equals_one_click(ui, processed_views, scenario):
    button = scenario.prepare(ui)
    processed_views.clear()
    posted_views = duplicate_posts(ui.page)

    button.dblclick()

    expect(ui.page.locator(scenario.expected_selector).first).to_be_visible()
    assert posted_views.count(scenario.view_name) == 1
    assert processed_views == posted_views
    expect(ui.page.locator("#failed")).to_be_hidden()
    ui.page.unroute_all(behavior="ignoreErrors")


def test_every_post_form_has_scenario(settings):
    directory = settings.TEMPLATES[0]["DIRS"][0]
    forms = {
        f"{template.relative_to(directory)}:{index}".removesuffix(":1")
        for template in directory.rglob("*.html")
        for index, _ in enumerate(POST_FORM_TAG.finditer(template.read_text()), start=1)
    }

    assert forms == {scenario.form for scenario in SCENARIOS}


def test_every_post_route_has_scenario(client_as_admin, token):
    paths = [route.build_path(token) for route in iter_routes(get_resolver())]
    paths.sort(key=lambda path: "logout" in path)
    view_names = {
        resolve(path).view_name for path in paths if client_as_admin.post(path).status_code != 405
    }

    assert view_names - VIEWS_WITHOUT_FORM == {scenario.view_name for scenario in SCENARIOS}


@pytest.mark.parametrize("path", ["/people/", "/connection/address/"], ids=["plain", "htmx"])
def test_submission_is_dropped_while_form_is_pending(ui, path):
    page = ui.open_page(path).page

    # A listener on the window that is added last sees whether the submission was dropped.
    sent_count = page.locator("main form").first.evaluate("""async (form) => {
      let sentCount = 0;
      window.fetch = () => new Promise(() => sentCount++);
      addEventListener("submit", (event) => {
        if (!event.defaultPrevented) sentCount++;
        event.preventDefault();
      });
      form.noValidate = true;
      form.requestSubmit();
      form.requestSubmit();
      await new Promise(requestAnimationFrame);
      return sentCount;
    }""")

    assert sent_count == 1


def test_second_click_does_not_submit_form_of_next_page(ui, processed_views):
    button = ui.open_page("/people/").fill_form("[name=required]")

    button.dispatch_event("click", {"detail": 2})
    ui.fill_form("Add user", email="new@example.com").click()

    expect(ui.page.locator("#new-link")).to_be_visible()
    assert processed_views == ["users:list"]
    assert not two_factor.is_required()


def test_identical_htmx_submission_is_processed_after_failure(ui, sandbox):
    fault = sandbox.faults.return_error("*", "*")
    button = ui.open_page("/connection/address/").fill_form(address=sandbox.url)
    button.click()
    expect(ui.page.locator(".form-error .notice")).to_be_visible()
    fault.clear()

    button.click()

    expect(ui.page.locator("[name=password]")).to_be_visible()
