"""Health, outcomes and latency on a token's page."""

import html
import re
import time

import pytest
from django.utils.html import strip_tags

from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.models import CauseRollup, RouteRollup, UsageRollup
from dashboard.traffic.models.rollups import OUTCOME_FIELDS
from dashboard.traffic.queries.health import HealthReason
from dashboard.tuning.jobs import refresh_replays
from dashboard.web.tokens import health, outcomes
from dashboard.web.tokens.usage import UsagePeriod
from tests.web.requests.test_links import get_linked_counts


@pytest.fixture
def checkout(frozen_clock, create_local_token, traffic):
    token = create_local_token()
    traffic.send_requests(token)  # A success attributes the credential to the token.
    return token


@pytest.fixture
def open_token_page(client_as_support, checkout, traffic):
    def open_page(**query):
        traffic.flush_and_ingest()
        return client_as_support.get(f"/tokens/{checkout.pk}/", query)

    return open_page


def get_health_text(page):
    notice = re.search(
        r'id="token-health"[^>]*>(.*?)<div id="token-warnings"', page.text, re.DOTALL
    )
    return " ".join(html.unescape(strip_tags(notice[1])).split())


def get_series_totals(chart):
    return {s.label: sum(filter(None, s.values)) for s in chart.series if s.kind == "bars"}


@pytest.mark.parametrize(
    ("status", "cause", "code", "explanation"),
    [
        (402, "out_of_credits", "insufficient_credits", "Account out of credits. Add credits"),
        (500, "upstream_error", "", "Nodaro server error. The fault is at Nodaro"),
        (502, "edge_error", "", "Edge proxy error. A proxy"),
        (None, "response_timeout", "gateway_client_left", "Response timeout. The client"),
        (200, "truncated_response", "", "Truncated response. The connection"),
    ],
)
def test_failing_token_shows_cause_and_is_not_counted_as_accepted(
    open_token_page, traffic, checkout, status, cause, code, explanation
):
    traffic.send_requests(checkout, times=19, status=status, cause=cause, code=code)

    page = open_token_page()

    assert get_health_text(page).startswith("Requests are failing. 1 of 20 requests")
    assert explanation in get_health_text(page)
    usage, panel = page.context["usage"], page.context["outcomes"]
    assert (usage.accepted, panel.summary.error_rate) == (1, "95%")
    assert get_series_totals(usage.build_chart()) == {
        "Accepted": 1,
        "Rate limited": 0,
        "Errors": 19,
    }
    assert get_series_totals(panel.build_chart()) == {
        "Succeeded": 1,
        "Rate limited": 0,
        "Failed": 19,
    }


def test_health_follows_recovery_and_stopped_gateway(
    open_token_page, traffic, checkout, frozen_clock, client_as_support
):
    traffic.send_requests(checkout, times=20, status=402, cause="out_of_credits")
    traffic.flush_and_ingest()
    frozen_clock.shift(90)
    assert "no traffic was observed" in get_health_text(open_token_page())

    traffic.send_rate_limited(checkout)
    assert get_health_text(open_token_page()).startswith("Requests are being rate limited.")
    assert "credits" not in get_health_text(open_token_page())

    frozen_clock.shift(90)
    traffic.send_requests(checkout)
    assert get_health_text(open_token_page()).startswith("Requests are succeeding. 1 of 1 request")

    frozen_clock.shift(40)
    page = client_as_support.get(f"/tokens/{checkout.pk}/")
    assert get_health_text(page).startswith("Health unknown: neither")


def test_every_health_reason_has_headline():
    assert health._HEADLINES.keys() == set(HealthReason)


@pytest.mark.postgresql
@pytest.mark.parametrize("period", UsagePeriod)
def test_each_count_links_to_its_requests(
    client_as_support, traffic, checkout, create_local_token, period
):
    job = {"method": "GET", "route": "/v1/jobs/:id"}
    traffic.send_rate_limited(checkout, times=2)
    traffic.send_requests(checkout, times=3, status=402, cause="out_of_credits")
    traffic.send_requests(checkout, times=4, status=200, cause="truncated_response", **job)
    traffic.send_requests(checkout, times=5, status=404, **job)
    traffic.send_requests(checkout, times=6, status=429, cause="route_limit", **job)
    traffic.send_requests(checkout, status=500, cause="upstream_error", sent_at=time.time() - 3900)
    traffic.send_requests(create_local_token("other"), times=9)
    traffic.open_request(checkout)
    traffic.flush_and_ingest()

    counts = get_linked_counts(client_as_support, f"/tokens/{checkout.pk}/?period={period}")

    assert len(counts) == 14
    assert [shown for shown, _ in counts] == [listed for _, listed in counts]


def test_routes_show_error_rate_and_latency(open_token_page, traffic, checkout, monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_ROUTE_ROWS", 1)
    for status, duration_ms in [(200, 100)] * 9 + [(500, 4000)]:
        record = traffic.build_record(checkout, method="GET", route="/v1/me")
        traffic.complete_request(record, status=status, duration_ms=duration_ms)

    listed, others = open_token_page().context["outcomes"].routes

    assert (listed.route, listed.error_rate, listed.p50, listed.p95) == (
        "/v1/me",
        "10%",
        "99 ms",
        "3.9 s",
    )
    assert (others.route, others.counts[0].value, others.counts[0].url) == ("", 1, "")


def test_failed_runs_are_listed_by_cause(open_token_page, checkout):
    rollups, now = RollupAccumulator(), time.time()
    for subject in ["insufficient_credits"] * 10 + ["other"]:
        rollups.add_run_result(checkout.pk, now, is_failed=True)
        keys = ("run_failed", "", subject, "", "")
        rollups.add_totals(CauseRollup, checkout.pk, (now, now), *keys, count=1)
    rollups.save_rollups()

    page = open_token_page()

    rows = [(row.name, row.run_count) for row in page.context["outcomes"].run_failures]
    assert rows == [("Runs out of credits", 10), ("Other errors", 1)]
    chart = page.context["usage"].build_chart()
    assert get_series_totals(chart) == {"Accepted": 0, "Rate limited": 0, "Failed runs": 11}
    assert get_health_text(page).startswith("Runs are failing.")
    assert "11 of 11 finished runs failed. Runs out of credits. Add credits" in get_health_text(
        page
    )


def test_rollups_without_outcomes_are_unclassified(open_token_page, traffic):
    traffic.flush_and_ingest()
    UsageRollup.objects.update(counted_successes=0, **dict.fromkeys(OUTCOME_FIELDS.values(), 0))
    RouteRollup.objects.update(**dict.fromkeys(OUTCOME_FIELDS.values(), 0))

    for period, label in [("hour", "Unclassified"), ("day", "Peak per minute, unclassified")]:
        page = open_token_page(period=period)
        usage, panel = page.context["usage"], page.context["outcomes"]
        assert (usage.accepted, usage.unclassified, panel.summary.error_rate) == (0, 1, "–")
        for chart, name in [(usage.build_chart(), label), (panel.build_chart(), "Unclassified")]:
            assert {key for key, total in get_series_totals(chart).items() if total} == {name}


@pytest.mark.parametrize(("status", "cause"), [(402, "out_of_credits"), (500, "upstream_error")])
def test_recommendation_during_other_failure_requires_budget_429s(
    open_token_page, traffic, checkout, status, cause
):
    traffic.send_requests(checkout, times=200, status=status, cause=cause)
    traffic.flush_and_ingest()
    refresh_replays()

    page = open_token_page()
    assert page.context["recommendation"].kind == "spread"
    assert "A higher rate limit won’t help." in get_health_text(page)
    assert "No recommendation while" in page.text
    assert "Spread the requests" not in page.text

    traffic.send_rate_limited(checkout, times=50)
    assert "Spread the requests" in open_token_page().text


def test_only_support_is_referred_to_admin(
    connected, open_token_page, traffic, checkout, client_as_admin
):
    traffic.send_requests(checkout, times=29)
    traffic.send_rate_limited(checkout, times=20)
    assert "An admin can raise it." in get_health_text(open_token_page())

    for path in ("/", f"/tokens/{checkout.pk}/"):
        text = client_as_admin.get(path).text
        assert "To stop the 429s, raise it" in text
        assert "An admin can raise it" not in text


def test_hour_view_separates_whole_hour_panels(open_token_page, frozen_clock, traffic, checkout):
    frozen_clock.shift(3600 - time.time() % 3600 + 1200)
    traffic.send_requests(checkout)

    above, below = open_token_page().text.split('id="token-hourly-period"')

    assert "hidden" not in below.partition(">")[0]
    assert all(f'id="token-{name}"' in above for name in ("usage", "outcomes", "run-failures"))
    assert all(f'id="token-{name}"' in below for name in ("routes", "workflows", "callers"))
