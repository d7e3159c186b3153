import pytest
import requests
from playwright.sync_api import expect

from dashboard.rotation.jobs import advance_rotations
from dashboard.tokens.jobs import sync_tokens


@pytest.fixture(name="callers")
def create_callers(frozen_clock, connected, token, gateway):
    """Two callers that start a run through the gateway every `interval_seconds`."""

    class Callers:
        secrets = {"shop": token.remote.secret, "cron": token.remote.secret}
        statuses = []

        def run_for(self, seconds, interval_seconds=10):
            for _ in range(seconds // interval_seconds):
                frozen_clock.shift(interval_seconds)
                for name, secret in self.secrets.items():
                    response = requests.post(
                        f"{gateway.url}/v1/api/run",
                        json={"workflowId": connected.workflows[0].id},
                        headers={"Authorization": f"Bearer {secret}", "User-Agent": name},
                        timeout=30,
                    )
                    self.statuses.append(response.status_code)
                gateway.flush_records()
                sync_tokens()
                advance_rotations()

    return Callers()


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def advance_time(page, callers, seconds, interval_seconds=10):
    callers.run_for(seconds, interval_seconds)
    page.dispatch_event("body", "poll-now")


def test_planned_rotation_migrates_callers_without_failed_requests(
    callers, connected, token, admin, open_page_as
):
    callers.run_for(20)
    page = open_page_as(admin, f"/tokens/{token.pk}/")
    page.get_by_role("link", name="Rotate", exact=True).click()
    page.get_by_role("button", name="Create the new token").dblclick()
    secret = page.locator("#secret").inner_text()
    shop, cron = (page.locator("#caller-migrations tr", has_text=name) for name in ("shop", "cron"))

    callers.secrets["shop"] = secret
    advance_time(page, callers, 20)
    expect(shop).to_contain_text("Migrated")
    expect(cron).to_contain_text("Still on old")
    expect(page.locator("#secret")).to_have_text(secret)

    click_button(page, "I have stored it")
    page.get_by_label("Disable automatically").select_option("300")
    click_button(page, "Save")
    expect(page.locator("#auto-disable")).to_be_visible()
    advance_time(page, callers, 15 * 60, interval_seconds=60)
    expect(page.locator("#auto-disable")).to_contain_text("Blocked while the old token is in use")
    assert token.remote.is_active

    callers.secrets["cron"] = secret
    advance_time(page, callers, 12 * 60, interval_seconds=60)
    expect(cron).to_contain_text("Migrated")
    expect(page.get_by_role("heading", name="Old token disabled", level=2)).to_be_visible()
    click_button(page, "Delete the old token")
    expect(page.locator("#stage")).to_have_text("Finished")
    callers.run_for(120, interval_seconds=30)

    assert callers.statuses == [202] * 70
    assert [remote.secret for remote in connected.tokens.values()] == [secret]
    with page.expect_event("load"):
        page.go_back()
    assert secret not in page.content()


def test_leak_flow_disables_replaces_and_monitors_token(
    callers, connected, token, admin, open_page_as
):
    connected.is_old_version = True  # Old versions accept a disabled token for up to 60 s.
    callers.run_for(10)
    page = open_page_as(admin, "/rotations/leak/")
    page.get_by_label("Leaked text").fill(f"Authorization: Bearer {token.remote.secret}\n")
    click_button(page, "Find token")
    click_button(page, "Disable and replace")
    callers.secrets["shop"] = page.locator("#secret").inner_text()

    assert not token.remote.is_active
    expect(page.locator("#exposure")).to_contain_text("may accept it for another 60 s")
    expect(page.locator("#activity")).to_contain_text("POST /v1/api/run")
    click_button(page, "I have stored it")
    expect(page.locator("#stage")).to_have_text("Access not reviewed")

    advance_time(page, callers, 70)
    expect(page.locator("#exposure")).to_contain_text("Accepted requests have stopped")
    expect(page.get_by_text("Last rejected")).to_be_visible()
    assert callers.statuses[-2:] == [202, 401]
