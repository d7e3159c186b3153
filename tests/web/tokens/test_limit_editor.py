import pytest
from playwright.sync_api import expect

from dashboard.account.errors import NodaroCallError
from dashboard.audit.models import AuditEntry
from dashboard.tokens.services import rename_token
from dashboard.tuning.services import set_limit

HTMX_HEADERS = {"HX-Request": "true"}


def post_limit(client, token, limit, expected_limit=30):
    return client.post(
        f"/tokens/{token.pk}/limit/",
        {"limit": limit, "expected_value": expected_limit},
        headers=HTMX_HEADERS,
    )


@pytest.mark.parametrize("text", [" ６０ ", "60\n", "\u300060\u00a0", "060"])
def test_save_closes_editor_and_triggers_poll(client_as_admin, token, text):
    response = post_limit(client_as_admin, token, text)
    assert "now 60/min" in response.text
    assert "poll-now" in response["HX-Trigger"]
    assert token.remote.rate_limit == 60


def test_invalid_limit_keeps_input_and_shows_error(client_as_admin, token):
    for text in ("1 20", "1.000", "60/h", "0", "121"):
        response = post_limit(client_as_admin, token, text)
        assert "whole number from 1 to 120" in response.text
        assert f'name="limit" value="{text}"' in response.text
    assert token.remote.rate_limit == 30


def test_pasted_secret_is_not_stored(client_as_admin, token):
    pasted = f"Bearer {token.remote.secret}"
    client_as_admin.post(
        f"/tokens/{token.pk}/limit/", {"limit": pasted, "expected_value": 30, "reason": pasted}
    )
    assert AuditEntry.objects.first().failure
    assert token.remote.secret[8:] not in str(list(AuditEntry.objects.values()))


def test_api_failure_keeps_input_and_shows_error(client_as_admin, connected, token):
    connected.stop()
    response = post_limit(client_as_admin, token, "60")
    assert str(NodaroCallError(reason="unreachable")) in response.text
    assert 'name="limit" value="60"' in response.text
    assert 'name="expected_value" value="30"' in response.text


def test_resubmit_after_conflict_overwrites_limit(client_as_admin, connected, token):
    connected.update_token(token.remote, rate_limit=90)
    response = post_limit(client_as_admin, token, "60")
    assert "Another user changed the limit to 90" in response.text
    assert 'name="expected_value" value="90"' in response.text
    assert token.remote.rate_limit == 90
    post_limit(client_as_admin, token, "60", expected_limit=90)
    assert token.remote.rate_limit == 60


def test_suggest_parameter_prefills_editor_page(client_as_admin, token):
    url = f"/tokens/{token.pk}/limit/?suggest=70"
    assert 'name="limit" value="70"' in client_as_admin.get(url).text
    response = client_as_admin.post(url, {"limit": 70, "expected_value": 30}, follow=True)
    assert "Taking effect" in response.text
    assert token.remote.rate_limit == 70


@pytest.mark.parametrize("url", ["/tokens/", "/tokens/{}/"])
def test_partial_input_survives_three_polls(open_page_as, admin, actor, token, url):
    page = open_page_as(admin, url.format(token.pk))
    page.get_by_role("button", name="Change the limit of checkout").click()
    field = page.get_by_label("Requests per minute")
    field.fill("7")
    for name in ("first", "second", "third"):
        rename_token(token=token, name=name, actor=actor)
        page.dispatch_event("body", "poll-now")
        expect(page.locator("h1, tbody th").last).to_contain_text(name)
    page.keyboard.type("5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="now 75/min")).to_be_focused()
    expect(page.get_by_text("Taking effect")).to_be_visible()

    page.keyboard.press("Enter")
    field.fill("1")
    page.keyboard.press("Escape")
    expect(field).to_have_count(0)
    assert token.remote.rate_limit == 75


def test_one_click_limit_asks_before_ending_raise(client_as_admin, token, actor):
    set_limit(token=token, limit=120, minutes=60, actor=actor)
    url, data = f"/tokens/{token.pk}/limit/", {"limit": 45, "expected_value": 120}
    assert 'name="confirm_if_raised"' in client_as_admin.get("/audit/").text
    page = client_as_admin.post(url, data | {"confirm_if_raised": 1}).text
    assert "Saving replaces the temporary raise." in page
    assert ('value="45"' in page, token.remote.rate_limit) == (True, 120)
    assert "The temporary raise has ended" in client_as_admin.post(url, data, follow=True).text
    entry = AuditEntry.objects.first()
    assert (entry.action, entry.actor_kind, token.remote.rate_limit) == ("raise.end", "person", 45)
