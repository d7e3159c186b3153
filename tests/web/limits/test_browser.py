"""The Limits page in a real browser, with real traffic through the gateway to the sandbox."""

from playwright.sync_api import expect


def test_new_429s_appear_live_and_link_to_requests(send_through_gateway, open_page_as, support):
    page = open_page_as(support, "/limits/", viewport={"width": 360, "height": 740})
    expect(page.locator("#verdict")).to_contain_text("429s are not observed.")

    send_through_gateway("POST", "/v1/characters/c1/train", times=5)

    expect(page.locator("#verdict")).to_contain_text("1 limit is returning 429s now.")
    expect(page.locator("#announcer")).to_contain_text("Character training")
    page.get_by_role("link", name="Character training").click()
    row = page.locator("#limit-character_training")
    expect(row).to_be_in_viewport()
    expect(row).to_contain_text("3 / 3")
    row.get_by_role("link", name="View requests").click()
    expect(page.locator(".log-row")).to_have_count(2)


def test_reference_filters_while_typing(token, open_page_as, support):
    page = open_page_as(support, "/limits/")
    expect(page.locator("#reference table")).to_be_hidden()

    page.get_by_label("Search limits").fill("merge-layers")

    expect(page.locator("#reference tbody tr")).to_have_count(1)
    expect(page.locator("#reference tbody tr")).to_be_visible()
    expect(page.get_by_label("Search limits")).to_be_focused()
