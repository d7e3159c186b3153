from playwright.sync_api import expect

CHECKS_PATH = "/connection/checks/"


def test_checks_run_only_on_admin_post(connected, client_as_admin, client_as_support):
    connected.calls.clear()

    assert "Run checks" in client_as_admin.get("/connection/").text
    assert client_as_admin.get(CHECKS_PATH).url == "/connection/"
    assert "Run checks" not in client_as_support.get("/connection/").text
    assert client_as_support.post(CHECKS_PATH).status_code == 403
    assert connected.calls == []


def test_checks_not_connected_render_full_page_without_htmx(client_as_admin):
    page = client_as_admin.post(CHECKS_PATH).text

    assert "<h1>Connection</h1>" in page
    assert "[not_connected]" in page


def test_checks_in_browser_show_fix_and_copy_report(connected, admin, open_page_as):
    connected.history, connected.credit_balance = "forbidden", 0
    page = open_page_as(admin, "/connection/", permissions=["clipboard-read", "clipboard-write"])

    page.get_by_role("button", name="Run checks").click()
    page.get_by_role("button", name="Copy report").click()

    expect(page.locator("#check-run_history")).to_contain_text("TOKENDECK_RUN_HISTORY=false")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    report = page.evaluate("navigator.clipboard.readText()")
    assert report.startswith("Tokendeck ")
    assert "Failed   Run history: " in report
    assert connected.email not in report


def test_checks_results_are_accessible(page_inspector, admin, connected):
    connected.history, connected.credit_balance = "forbidden", 0
    page = page_inspector.start_session(admin)
    page.goto("/connection/")
    page.locator("#checks button").first.press("Enter")
    page.locator("#checks summary").press("Enter")
    page_inspector.inspect_page("#check-report")
