"""The chart, the copy button and announcements, on a dedicated test page."""

from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import pytest
from django.http import HttpResponse
from django.template import engines
from django.urls import path
from playwright.sync_api import expect

from dashboard import urls
from dashboard.web.charts import Chart, ChartMarker, ChartSeries, ChartZoom

NOON = datetime(2027, 3, 9, 12, tzinfo=UTC)
MINUTES = [NOON + timedelta(minutes=minute) for minute in range(4)]
MARKUP = "</script><b>Raised</b>"
PAGE_TEMPLATE = """{% extends "base.html" %}{% load ui %}
{% block head %}{% include "components/chart_head.html" %}{% endblock %}
{% block content %}<h1>Components</h1>{% copy_box command id="command" %}
<div id="live" data-poll="/components" data-every="0.1">{% chart usage_chart id="usage" %}
{% for state in announcements %}
<p id="state-{{ forloop.counter }}" data-announce="{{ state }}">{{ state }} at {% now "u" %}</p>
{% endfor %}</div>{% endblock %}"""

accepted_counts, announced_states = [], []


def render_components(request):
    usage_chart = Chart(
        title="Usage",
        x=MINUTES,
        series=[
            ChartSeries("Accepted", accepted_counts),
            ChartSeries("Limit", [30] * 4, kind="limit"),
        ],
        markers=[ChartMarker(MINUTES[2] + timedelta(seconds=20), MARKUP)],
        gaps=[(MINUTES[1], MINUTES[2])],
        zoom=ChartZoom("/components?token=7", "since", "until"),
    )
    context = {
        "usage_chart": usage_chart,
        "announcements": announced_states,
        "command": "curl 'a&b'\n  -v",
    }
    return HttpResponse(engines["django"].from_string(PAGE_TEMPLATE).render(context, request))


urlpatterns = [*urls.urlpatterns, path("components", render_components)]


@pytest.fixture
def page(open_page_as, admin, settings):
    settings.ROOT_URLCONF = __name__
    accepted_counts[:] = [1200, None, 0, 7]
    announced_states[:] = ["idle", "observed"]
    permissions = ["clipboard-read", "clipboard-write"]
    page = open_page_as(admin, "/components", timezone_id="Asia/Seoul", permissions=permissions)
    page.reload()  # The first visit sets the time zone cookie.
    yield page
    page.close()


def get_chart_point(page, x_ratio):
    box = page.locator(".u-over").bounding_box()
    return box["x"] + box["width"] * x_ratio, box["y"] + box["height"] / 2


def test_chart_table_lists_series_values(page):
    page.get_by_text("Show as a table").click()
    expect(page.locator("#usage tbody tr > *")).to_have_text(
        [
            *["Mar 9, 21:00 GMT+9", "1,200", "30", ""],
            *["Mar 9, 21:01 GMT+9", "–", "30", ""],
            *["Mar 9, 21:02 GMT+9", "0", "30", MARKUP],
            *["Mar 9, 21:03 GMT+9", "7", "30", ""],
        ]
    )


def test_chart_updates_on_poll_and_zooms_on_drag(page):
    accepted_counts[3] = 8
    page.mouse.move(*get_chart_point(page, 0.9))
    expect(page.locator(".chart-tooltip")).to_contain_text("Accepted: 8")

    page.mouse.move(*get_chart_point(page, 0.25))
    page.mouse.down()
    page.mouse.move(*get_chart_point(page, 0.75), steps=3)
    with page.expect_navigation():
        page.mouse.up()
    query = parse_qs(urlsplit(page.url).query)
    assert query["token"] == ["7"]
    for name, minute in [("since", 1), ("until", 3)]:
        assert abs(datetime.fromisoformat(query[name][0]) - MINUTES[minute]).total_seconds() <= 2


def test_chart_supports_keyboard_navigation_and_zoom(page):
    expect(page.locator("#usage canvas")).to_be_visible()
    plot = page.get_by_role("img", name="Usage")
    plot.press("Home")
    expect(page.locator(".chart-tooltip")).to_contain_text("Accepted: 1,200")
    expect(page.locator("#announcer")).to_contain_text("Accepted: 1,200")

    plot.press("ArrowRight")
    plot.press("Shift+ArrowRight")
    with page.expect_navigation():
        plot.press("Enter")
    query = parse_qs(urlsplit(page.url).query)
    assert query["since"] + query["until"] == ["2027-03-09T12:01:00Z", "2027-03-09T12:03:00Z"]


def test_copy_button_copies_exact_text(page):
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#announcer")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "curl 'a&b'\n  -v"


def test_state_change_is_announced_once_across_polls(page):
    lines = page.locator("#announcer p")
    announced_states[:] = ["limited", "bypassed"]
    expect(lines).to_have_count(2)
    for _ in range(3):
        page.wait_for_event("requestfinished", lambda request: "/components" in request.url)
    assert [line.split()[0] for line in lines.all_inner_texts()] == announced_states
