"""Request log search: equivalence to a full scan, and index use."""

import random
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries import search
from dashboard.traffic.queries.search import RequestSearch
from dashboard.traffic.queries.timeline import build_request_timeline

VALUES = {
    "token_id": [1, 2, None],
    "cause": ["webhook", "token_budget", None],
    "status": [200, 404, 429, None],
    "route": ["/v1/me", "/v1/*"],
    "client": ["n8n", "cron"],
}
FILTERS = [
    ({"token_ids": [1, None]}, lambda row: row.token_id != 2),
    ({"causes": ["webhook"]}, lambda row: row.cause == "webhook"),
    ({"statuses": range(400, 500)}, lambda row: row.status in (404, 429)),
    ({"route": "/v1/me"}, lambda row: row.route == "/v1/me"),
    ({"client": "cron"}, lambda row: row.client == "cron"),
]


@pytest.mark.postgresql
def test_pagination_neither_skips_nor_repeats_rows(database, monkeypatch):
    monkeypatch.setattr(search, "MAX_SCANNED_ROWS", 12)
    monkeypatch.setattr(search, "EXPORT_BATCH_SIZE", 5)
    rng, now = random.Random(0), timezone.now()
    log = RequestLog.objects.bulk_create(
        RequestLog(
            sent_at=now - timedelta(seconds=rng.randrange(12)),  # Many rows share a time.
            **{name: rng.choice(values) for name, values in VALUES.items()},
        )
        for _ in range(120)
    )
    log.sort(key=lambda row: (row.sent_at, row.pk), reverse=True)

    for _ in range(30):
        selected_filters = rng.sample(FILTERS, rng.randrange(4))
        since, until = (
            now - timedelta(seconds=rng.randrange(*bounds)) for bounds in [(6, 13), (-1, 4)]
        )
        filters = {
            name: value for criteria, _ in selected_filters for name, value in criteria.items()
        }

        rows = RequestSearch(since=since, until=until, **filters).iterate_rows()

        assert [row.pk for row in rows] == [
            row.pk
            for row in log
            if since <= row.sent_at < until and all(matches(row) for _, matches in selected_filters)
        ]


def test_filters_avoid_sqlite_scan_and_sort(database):
    with CaptureQueriesContext(connection) as queries:
        for filters, _ in FILTERS:
            RequestSearch(**filters).fetch_page(size=5)
            RequestSearch(**filters, address="10.0.4.7", until=timezone.now()).fetch_page(size=5)

    with connection.cursor() as cursor:
        for query in queries.captured_queries:
            [(*_, plan)] = cursor.execute(f"EXPLAIN QUERY PLAN {query['sql']}").fetchall()
            assert plan.startswith("SEARCH"), query
            assert "request_time" not in plan, query


@pytest.mark.postgresql
@pytest.mark.parametrize(
    ("criteria", "expected_count"),
    [
        ({"subject": "a41f"}, 3),
        ({"subject": "a41f", "causes": ["webhook"]}, 3),
        ({"subject": "a41f", "causes": ["token_budget"]}, 0),
        ({"subject": "acme"}, 2),
    ],
)
def test_subject_filter_applies_to_rows_and_timeline(traffic, criteria, expected_count):
    webhook_fields = {"route": "/v1/webhooks/:token", "status": 429, "cause": "webhook"}
    traffic.send_requests(times=3, path="a41f", **webhook_fields)
    traffic.send_requests(times=4, path="b52e", **webhook_fields)
    traffic.send_requests(path="a41f", route=webhook_fields["route"])
    traffic.send_requests(times=2, status=429, cause="invite_cap", organization_id="acme")
    traffic.flush_and_ingest()
    request_search, now = RequestSearch(**criteria), timezone.now()

    timeline = build_request_timeline(
        request_search, since=now - timedelta(days=2), until=now + timedelta(minutes=1)
    )

    assert len(list(request_search.iterate_rows())) == timeline.requests.total() == expected_count
    assert not timeline.is_raw
