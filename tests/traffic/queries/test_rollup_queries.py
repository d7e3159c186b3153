"""Rollup queries: usage series, limit responses and caller totals."""

from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from dashboard.nodaro.limits import INVITATIONS_ROUTE, FailureCause
from dashboard.tokens.models import LimitChange
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries import token_usage
from dashboard.traffic.queries.limit_responses import (
    get_invite_cap_response_times,
    list_recent_limit_responses,
)
from dashboard.traffic.queries.series import SERIES_SPANS, get_sparklines, get_usage_series
from tests.fixtures.traffic import FakeGatewayTraffic

pytestmark = pytest.mark.postgresql


def test_sparkline_distinguishes_idle_from_unobserved_minutes(
    clock, traffic, checkout, create_local_token
):
    traffic.send_requests(checkout, times=3)
    traffic.send_rate_limited(checkout, limit=3)
    clock.shift(60)
    traffic.recorder.close()
    clock.shift(120)
    FakeGatewayTraffic().flush_and_ingest()

    unobserved = create_local_token("unseen")
    sparklines = get_sparklines([checkout, unobserved])
    points = [(point.accepted, point.rate_limited) for point in sparklines[checkout.pk][-5:]]
    assert points == [(None, None), (3, 1), (0, 0), (None, None), (0, 0)]
    assert [point.accepted for point in sparklines[unobserved.pk]] == [None] * 30


def test_peak_uses_window_not_clock_minute(clock, traffic, checkout):
    clock.shift(50)
    traffic.send_requests(checkout, times=4)
    clock.shift(20)
    traffic.send_requests(checkout, times=5)
    traffic.flush_and_ingest()
    assert [
        (point.accepted, point.peak)
        for point in get_usage_series([checkout], SERIES_SPANS["hour"])[-2:]
    ] == [
        (4, 9),
        (5, 9),
    ]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_usage_series_covers_lineage_in_any_zone(clock, traffic, create_local_token, zone):
    old = create_local_token(rate_limit=40)
    traffic.send_requests(old, times=2)
    clock.shift(60)
    LimitChange.objects.create(token=old, old=30, new=40)
    clock.shift(60)
    new = create_local_token(rate_limit=50, predecessor=old)
    traffic.send_requests(old)
    traffic.send_requests(new, times=4)
    traffic.flush_and_ingest()

    with timezone.override(zone):
        for span in SERIES_SPANS.values():
            assert (
                sum(point.accepted or 0 for point in get_usage_series(new.get_lineage(), span)) == 7
            )
        limits = [
            point.limit for point in get_usage_series(new.get_lineage(), SERIES_SPANS["hour"])[-4:]
        ]
        [caller] = token_usage.list_caller_totals([old.pk, new.pk], since=timezone.localtime())
    assert (limits, caller.requests) == ([None, 30, 40, 50], 7)


def test_limit_responses_are_grouped_with_top_caller(clock, traffic, checkout):
    traffic.send_rate_limited(checkout, times=9)
    clock.shift(3700)
    first_at = timezone.now()
    traffic.send_rate_limited(checkout, client="cron")
    clock.shift(200)
    traffic.send_rate_limited(
        checkout, times=3, address="10.0.0.9", method="GET", route="/v1/api/workflows"
    )
    webhook_fields = {"route": "/v1/webhooks/:token", "status": 429, "cause": FailureCause.WEBHOOK}
    traffic.send_requests(path="a41f", times=2, **webhook_fields)
    traffic.send_requests(path="b52e", **webhook_fields)
    traffic.send_requests(checkout, status=401, cause=FailureCause.INVALID_TOKEN, counted=False)
    traffic.flush_and_ingest()

    budget_group, *webhook_groups = list_recent_limit_responses()
    assert (budget_group.cause, budget_group.token_id, budget_group.count) == (
        FailureCause.TOKEN_BUDGET,
        checkout.pk,
        4,
    )
    assert (budget_group.first_at, budget_group.last_at) == (first_at, timezone.now())
    assert (budget_group.address, budget_group.client, budget_group.caller_count) == (
        "10.0.0.9",
        "n8n",
        2,
    )
    assert [(group.subject, group.count) for group in webhook_groups] == [("a41f", 2), ("b52e", 1)]


def test_invite_cap_response_times_cover_past_day(clock, traffic):
    for organization in ("old", "acme", "acme"):
        clock.shift(13 * 3600)
        traffic.send_requests(
            route=INVITATIONS_ROUTE,
            status=429,
            cause=FailureCause.INVITE_CAP,
            organization_id=organization,
        )
    traffic.flush_and_ingest()
    assert get_invite_cap_response_times() == {"acme": timezone.now()}


def test_caller_and_route_totals_include_last_seen_time(clock, traffic, checkout):
    start = timezone.now()
    traffic.send_requests(checkout, times=2)
    clock.shift(4000)
    traffic.send_rate_limited(checkout, client="cron")
    traffic.flush_and_ingest()

    now = timezone.now()
    assert token_usage.list_caller_totals([checkout.pk], since=start) == [
        ("10.0.4.7", "cron", 1, 1, now, now),
        ("10.0.4.7", "n8n", 2, 0, start, start),
    ]
    assert token_usage.list_route_totals([checkout.pk], since=start) == [
        ("POST", "/v1/api/run", 3, 2, 1, now)
    ]
    assert token_usage.get_last_uses([checkout.pk]) == {checkout.pk: (now, start, None)}


def test_each_log_filter_uses_its_index(database):
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET enable_seqscan = off; SET enable_bitmapscan = off")
    page = RequestLog.objects.filter(sent_at__lte=timezone.now() - timedelta(days=1))
    filters = {"token": 1, "status": 429, "cause": "x", "route": "x", "address": "x", "client": "x"}
    for name, value in filters.items():
        plan = page.filter(**{name: value}).order_by("-sent_at", "-pk")[:50].explain()
        assert f"request_{name}" in plan
        assert "TEMP B-TREE" not in plan
    connection.close()
