import logging

from django.apps import apps
from django.core import serializers
from playwright.sync_api import expect

from tests.fixtures.users import PASSWORD, create_signed_in_client

NOTICE = "The leak of checkout is still open."


def test_finished_leak_stays_open_until_reviewed(leak, client_as_admin):
    markers = {
        "/": NOTICE,
        "/tokens/": NOTICE,
        f"/tokens/{leak.old.pk}/": NOTICE,
        "/rotations/": "Access not reviewed",
        f"/rotations/{leak.pk}/": "Access not reviewed",
    }

    def list_marked_pages():
        return [url for url, text in markers.items() if text in client_as_admin.get(url).text]

    assert list_marked_pages() == list(markers)
    client_as_admin.post(f"/rotations/{leak.pk}/access/review/")
    assert list_marked_pages() == []


def test_leak_page_does_not_call_nodaro(leak, connected, client_as_admin):
    fault = connected.faults.return_error("*", "*")

    assert "List access at Nodaro" in client_as_admin.get(f"/rotations/{leak.pk}/").text
    assert fault.trigger_count == 0


def test_removal_requires_admin_with_recent_sign_in(
    planted_access, leak, connected, admin, client_as_support
):
    url, data = f"/rotations/{leak.pk}/access/", {"keys": planted_access.keys}

    page = client_as_support.get(url).text

    assert "&lt;b&gt;Exporter&lt;/b&gt;" in page
    assert "Remove selected" not in page
    assert client_as_support.post(f"{url}review/").status_code == 403
    for client in (client_as_support, create_signed_in_client(admin, recent=False)):
        assert client.post(f"{url}remove/", data).status_code == 403
    assert len(connected.triggers) == 2


def test_failed_list_is_not_shown_as_empty(leak, connected, client_as_admin):
    connected.faults.return_error("GET", "/v1/*", 503)

    page = client_as_admin.get(f"/rotations/{leak.pk}/access/").text

    assert page.count("Not checked. Nodaro returned a server error") == 4
    assert "None found" not in page


def test_secrets_are_in_no_page_row_or_log(
    planted_access, leak, connected, client_as_admin, caplog
):
    caplog.set_level(logging.DEBUG)
    error = {"error": {"code": "conflict", "message": planted_access.endpoint.url}}
    connected.faults.return_error("DELETE", "/v1/webhook-endpoints/*", 409, error)
    url, keys = f"/rotations/{leak.pk}/access/", planted_access.keys

    responses = [
        client_as_admin.get(url),
        client_as_admin.post(f"{url}remove/", {"keys": keys}),
        client_as_admin.post(
            f"{url}review/", {"seen_keys": f"{keys[0]} {planted_access.older_key}"}
        ),
        client_as_admin.get("/audit/"),
    ]

    rows = (row for model in apps.get_models() for row in model._base_manager.all())
    text = "".join(response.text for response in responses)
    assert "Not removed. Nodaro rejected the request: conflict" in text
    assert "Reviewed persistent access" in text
    text += caplog.text + str(serializers.serialize("python", rows))
    assert [secret for secret in planted_access.secrets if secret in text] == []


def test_admin_removes_access_and_closes_leak(planted_access, leak, connected, admin, open_page_as):
    page = open_page_as(admin, f"/rotations/{leak.pk}/", recent=False)
    page.get_by_role("link", name="List access at Nodaro").click()
    page.get_by_label("https://hooks.example.test").check()
    page.get_by_label("Workflow 1").check()
    with page.expect_response(f"**/rotations/{leak.pk}/"):
        page.dispatch_event("body", "poll-now")

    page.get_by_role("button", name="Remove selected").click()
    page.fill("dialog [name=password]", PASSWORD)
    page.get_by_role("button", name="Confirm", exact=True).click()

    expect(page.locator("#access-outcomes .notice")).to_have_text(
        ["https://hooks.example.test: Removed.", "Workflow 1 (webhook): Removed."]
    )
    assert (len(connected.webhook_endpoints), len(connected.triggers)) == (0, 1)
    page.get_by_role("button", name="Keep these and record review").click()
    expect(page.locator("#access-state")).to_contain_text("Reviewed")
    expect(page.locator("#stage")).to_have_text("Finished")


def test_access_panel_is_accessible(planted_access, leak, connected, admin, page_inspector):
    connected.faults.return_error("GET", "/v1/developer-apps")
    page = page_inspector.start_session(admin)
    page.goto(f"/rotations/{leak.pk}/access/")
    page.locator("[name=keys]").first.check()

    page.click("#remove-access button")

    page_inspector.inspect_page("#access-outcomes")
