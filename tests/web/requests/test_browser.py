"""The request log in a real browser."""

import time

from playwright.sync_api import expect


def test_log_keeps_rows_stable_during_poll_and_zooms_on_drag(
    open_page_as, support, traffic, checkout, clock
):
    for minutes in range(1, 60):
        traffic.send_rate_limited(checkout, sent_at=time.time() - 60 * minutes)
    traffic.flush_and_ingest()
    page = open_page_as(support, f"/requests/?token={checkout.pk}&since=1h")
    rows = page.locator(".log-row")

    rows.first.locator("summary").press("Enter")
    expect(rows.first.get_by_text("429s, raise it")).to_be_visible()
    page.keyboard.press("Tab")
    expect(rows.first.get_by_role("link", name="checkout")).to_be_focused()
    page.get_by_role("button", name="Show older").click()
    expect(rows).to_have_count(59)
    traffic.send_requests(checkout, times=2)
    traffic.flush_and_ingest()
    new_requests_link = page.get_by_role("link", name="2 new")
    expect(new_requests_link).to_be_visible()
    expect(page.locator("#announcer")).to_contain_text("2 new")
    expect(rows).to_have_count(59)
    expect(rows.first.get_by_text("429s, raise it")).to_be_visible()
    new_requests_link.click()
    expect(rows.first).to_contain_text("202")

    plot = page.locator(".u-over").bounding_box()
    page.mouse.move(plot["x"] + plot["width"] / 4, plot["y"] + 50)
    page.mouse.down()
    page.mouse.move(plot["x"] + plot["width"] / 2, plot["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_url("**until=*")
    expect(page.get_by_label("Token", exact=True)).to_have_value(str(checkout.pk))
    assert 14 <= rows.count() <= 16
    expect(page.locator(".stats dd").first).to_have_text(str(rows.count()))
