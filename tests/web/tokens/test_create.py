import re

from django.apps import apps
from playwright.sync_api import expect

from dashboard.account.errors import NodaroCallError

FORM_DATA = {"key": "k", "name": "shop", "limit": "45", "scope_kind": "account"}


def test_secret_appears_in_one_response_and_is_not_stored(client_as_admin, connected, caplog):
    response = client_as_admin.post("/tokens/new/", FORM_DATA)
    [remote] = connected.tokens.values()
    assert remote.secret in response.text
    assert "no-store" in response["Cache-Control"]

    repeat_response = client_as_admin.post("/tokens/new/", FORM_DATA)
    assert "already created" in repeat_response.text
    assert len(connected.tokens) == 1
    rows = [list(model.objects.values()) for model in apps.get_models()]
    persisted_data = [
        rows,
        dict(client_as_admin.session),
        client_as_admin.cookies,
        response.headers,
        caplog.text,
    ]
    assert remote.secret[8:] not in f"{persisted_data} {repeat_response.text}"


def test_empty_workflow_selection_is_rejected(client_as_admin, connected):
    response = client_as_admin.post("/tokens/new/", FORM_DATA | {"scope_kind": "workflows"})
    assert "Choose at least one workflow" in response.text
    assert not connected.tokens


def test_resubmit_after_lost_response_creates_one_token(client_as_admin, connected):
    connected.faults.lose_response("POST", "/v1/api-tokens", times=1)
    failed = client_as_admin.post("/tokens/new/", FORM_DATA)
    assert str(NodaroCallError(reason="no_answer")) in failed.text
    assert 'value="shop"' in failed.text
    retried = client_as_admin.post("/tokens/new/", FORM_DATA)
    [remote] = connected.tokens.values()
    assert remote.secret in retried.text


def test_form_is_hidden_at_token_quota(client_as_admin, create_local_token):
    for _ in range(10):
        create_local_token(is_active=False)
    page = client_as_admin.get("/tokens/new/").text
    assert "All 10 slots are in use" in page
    assert 'name="limit"' not in page


def test_back_hides_secret_after_fragment_navigation(open_page_as, admin, connected):
    page = open_page_as(admin, "/tokens/new/")
    page.get_by_label("Name", exact=True).fill("shop")
    page.get_by_role("link", name="Skip to content").press("Enter")
    page.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Create token").click()
    expect(page.locator("#secret")).to_be_visible()

    page.go_back()

    expect(page.locator("#secret")).to_have_count(0)
    assert len(connected.tokens) == 1


def test_fragment_navigation_keeps_secret(open_page_as, admin, connected):
    page = open_page_as(admin, "/tokens/new/")
    page.get_by_label("Name", exact=True).fill("shop")
    page.get_by_role("checkbox").first.check()
    page.get_by_role("button", name="Create token").click()
    expect(page.locator("#secret")).to_be_visible()

    page.get_by_role("link", name="Skip to content").press("Enter")
    expect(page).to_have_url(re.compile("#content$"))
    page.get_by_role("button", name="Copy").click()

    [remote] = connected.tokens.values()
    assert remote.secret in page.content()


def test_double_click_back_and_reload_create_one_token_and_show_secret_once(
    open_page_as, admin, connected
):
    workflow = connected.workflows[1]
    page = open_page_as(admin, "/tokens/new/", permissions=["clipboard-read", "clipboard-write"])
    page.get_by_label("Name", exact=True).fill("shop")
    page.get_by_label("Search workflows").fill(workflow.name.upper())
    page.keyboard.press("Enter")
    expect(page.get_by_role("checkbox")).to_have_count(1)
    page.get_by_role("checkbox").check()
    expect(page.get_by_text("Selected: 1 of at most 50")).to_be_visible()
    page.get_by_role("button", name="Create token").dblclick()

    page.get_by_role("button", name="Copy").click()
    [remote] = connected.tokens.values()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == remote.secret
    assert list(remote.workflow_ids) == [workflow.id]

    page.get_by_role("link", name="Audit").click()
    expect(page).to_have_url(re.compile("/audit/"))
    for navigate in (page.go_back, page.reload):
        navigate()
        expect(page.get_by_role("heading", name="Usage and limit")).to_be_visible()
        assert remote.secret not in page.content()
    assert len(connected.tokens) == 1
