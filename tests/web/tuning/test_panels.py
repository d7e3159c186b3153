import re

import pytest
from django.utils.html import strip_tags
from playwright.sync_api import expect

from dashboard.traffic.ingest.run_matching import match_runs
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.traffic.models import RequestLog
from dashboard.tuning.jobs import refresh_replays
from dashboard.tuning.queries import get_active_raise, get_max_queue_seconds
from dashboard.tuning.services import set_limit

DAY_SECONDS = 86_400


def get_page_text(client, token):
    return " ".join(strip_tags(client.get(f"/tokens/{token.pk}/").text).split())


@pytest.mark.parametrize(
    ("limit", "bursts", "expected_text"),
    [
        (30, {60: 50}, "Raise the limit to 60. A limit of 30 would have rate limited 20 requests."),
        (30, {60: 20}, "Keep the limit at 30. No requests would have been rate limited."),
        (30, {60: 250}, "Spread the requests over 3 tokens at 120/min."),
        (30, {60: 1300}, "even ten tokens would not be enough."),
        (120, {4 * DAY_SECONDS: 8}, "Lower the limit to 10."),
    ],
)
def test_recommendation_shows_summary_and_data_sources(
    frozen_clock, client_as_support, create_local_token, record_demand, limit, bursts, expected_text
):
    record_demand(token := create_local_token(rate_limit=limit), bursts)
    page = get_page_text(client_as_support, token)
    assert expected_text in page
    assert f"Based on {sum(bursts.values()):,} requests from" in page
    assert "Retries inflate demand" in page
    assert not re.search("Set the limit|Smooth for|Set up", page)


def test_run_history_provides_recommendation_and_workflows(
    frozen_clock, client_as_admin, connected, token
):
    sync_runs()
    first, second, _ = connected.workflows
    for _ in range(28):
        connected.add_run(token.remote, first, credits=2, seconds=1)
    for outcome in ("failed", "completed"):
        connected.add_run(token.remote, second, credits=5, seconds=1, outcome=outcome)
    frozen_clock.shift(20)
    sync_runs()
    match_runs()
    refresh_replays()

    page = get_page_text(client_as_admin, token)
    assert "Raise the limit to 40. Runs reached the limit of 30" in page
    assert "From run history only, which omits 429s" in page
    assert f"{first.name} 28 0 56 {second.name} 2 1 10 Total 30 1 66" in page
    assert "Set up the gateway" in page


@pytest.mark.parametrize(("burst", "is_drawn"), [(1, False), (2, True)])
def test_recommendation_chart_requires_429s_at_some_limit(
    frozen_clock, client_as_support, create_local_token, record_demand, burst, is_drawn
):
    record_demand(token := create_local_token(), {60: burst})
    assert (
        'id="recommendation-chart"' in client_as_support.get(f"/tokens/{token.pk}/").text
    ) == is_drawn


def test_recommendation_renders_without_request_log(
    frozen_clock, client_as_admin, create_local_token, record_demand, django_assert_max_num_queries
):
    record_demand(token := create_local_token(), {60: 50})
    RequestLog.objects.all().delete()
    with django_assert_max_num_queries(50):
        assert "rate limited 20 requests" in get_page_text(client_as_admin, token)


def test_invalid_queue_time_keeps_input_and_shows_error(client_as_admin, create_local_token):
    token = create_local_token()
    page = client_as_admin.post(f"/tokens/{token.pk}/smoothing/", {"seconds": "2 min"}).text
    assert 'value="2 min"' in page
    assert "whole number of seconds" in page
    assert get_max_queue_seconds(token) == 0


def test_overdue_raise_shows_warning(frozen_clock, client_as_admin, token, actor):
    set_limit(token=token, limit=120, minutes=15, actor=actor)
    assert "Reverts to 30 at" in client_as_admin.get("/tokens/").text
    frozen_clock.shift(16 * 60)
    assert "The limit is not back at 30 yet." in get_page_text(client_as_admin, token)


def test_recommendation_is_applied_and_reverted_in_one_click(
    open_page_as, admin, token, record_demand
):
    page = open_page_as(admin, f"/tokens/{token.pk}/")
    record_demand(token, {60: 50})
    page.dispatch_event("body", "poll-now")
    expect(page.locator("#recommendation-chart canvas")).to_be_visible()
    page.get_by_role("button", name="Set the limit to 60").click()
    expect(page.get_by_text("Keep the limit at 60.")).to_be_visible()
    assert token.remote.rate_limit == 60

    page.get_by_role("button", name="Revert to 30").click()
    page.get_by_role("button", name="Smooth for up to 65 s").click()
    expect(page.get_by_text("Smoothing absorbs the bursts.")).to_be_visible()
    assert (token.remote.rate_limit, get_max_queue_seconds(token)) == (30, 65)


def test_smoothing_form_enables_with_suggested_time_and_disables(
    client_as_admin, create_local_token
):
    token = create_local_token()
    url = f"/tokens/{token.pk}/smoothing/"
    assert f'href="{url}"' in client_as_admin.get(f"/tokens/{token.pk}/").text
    form = client_as_admin.get(url).text
    assert all(text in form for text in ('value="65"', "Turn on", "needs more than 60"))

    page = client_as_admin.post(url, {"seconds": " ５０ s"}, follow=True).text
    assert ("Smoothing is on." in page, get_max_queue_seconds(token)) == (True, 50)
    assert 'name="seconds" value="0">Turn off' in page
    page = client_as_admin.post(url, {"seconds": 0}, follow=True).text
    assert ("Smoothing is off." in page, get_max_queue_seconds(token)) == (True, 0)


def test_overview_raises_limit_for_one_hour_in_two_clicks(open_page_as, admin, token):
    page = open_page_as(admin)
    page.get_by_role("button", name="Change the limit of checkout").click()
    page.get_by_role("button", name="Raise to 120 for the next hour").click()
    expect(page.locator(f"#budget-{token.pk}")).to_contain_text("Reverts to 30 at")
    assert token.remote.rate_limit == 120

    page.get_by_role("link", name="checkout").click()
    expect(page.get_by_text("Raised to 120 until")).to_be_visible()
    page.get_by_role("button", name="Back to 30 now").click()
    expect(page.get_by_text("The limit is saved.")).to_be_visible()
    assert (token.remote.rate_limit, get_active_raise(token)) == (30, None)


@pytest.mark.parametrize(
    ("limit", "request_count", "expected_text"),
    [
        (30, 1, "Raise the limit to 40."),
        (30, 250, "Spread the requests over 3 tokens"),
        (60, 40, "Keep the limit at 60."),
    ],
)
def test_recommendation_renders_before_first_replay(
    client_as_admin, create_local_token, traffic, limit, request_count, expected_text
):
    token = create_local_token(rate_limit=limit)
    traffic.send_rate_limited(token, times=request_count, limit=30)
    traffic.flush_and_ingest()
    assert expected_text in get_page_text(client_as_admin, token)
