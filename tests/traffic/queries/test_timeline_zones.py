"""Timelines in zones whose days do not start on a whole UTC hour."""

from datetime import timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from dashboard.core.periods import MINUTE
from dashboard.traffic.ingest.batches import ingest_historical_records
from dashboard.traffic.queries.search import RequestSearch
from dashboard.traffic.queries.timeline import build_request_timeline
from dashboard.traffic.retention.policy import enforce_retention

INTERVAL_SECONDS = 15 * MINUTE
ZONES = ["UTC", "Asia/Kolkata", "Asia/Kathmandu", "Asia/Kabul", "Pacific/Marquesas"]


def count_requests(since, until, **filters):
    """Return the timeline's total, after checking it against the stated range and the bars."""
    timeline = build_request_timeline(RequestSearch(**filters), since=since, until=until)
    total = timeline.requests.total()
    assert total == (timeline.until - timeline.since).total_seconds() / INTERVAL_SECONDS
    assert [start for start in timeline.starts if not timeline.requests[start]] == []
    assert timeline.starts[0] <= timeline.since.timestamp()
    return total


@pytest.mark.postgresql
@pytest.mark.parametrize("age_days", [60, 36, 10], ids=["hours", "mixed", "minutes"])
def test_timeline_days_add_up_to_their_range_in_every_zone(traffic, checkout, age_days):
    start = timezone.now() - timedelta(days=age_days)
    ingest_historical_records(
        traffic.build_record(
            checkout, sent_at=start.timestamp() + index * INTERVAL_SECONDS, status=202
        )
        for index in range(-2 * 96, 4 * 96)
    )
    enforce_retention()

    for zone in ZONES:
        midnight = start.astimezone(ZoneInfo(zone)).replace(hour=0, minute=0)
        boundaries = [midnight + timedelta(days=index) for index in range(4)]
        for filters in ({}, {"client": "n8n"}):
            with timezone.override(zone):
                days = [count_requests(*day, **filters) for day in pairwise(boundaries)]
                total = count_requests(boundaries[0], boundaries[-1], **filters)
            assert sum(days) == total
            if age_days != 36:
                assert days == [96] * 3
