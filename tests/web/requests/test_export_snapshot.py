"""The export link contains the rows that its page could list."""

import csv
import html
import io
import re
import time

import pytest

pytestmark = pytest.mark.postgresql


def get_export_url(client, **filters):
    page = client.get("/requests/", filters).text
    return html.unescape(re.search(r'href="(/requests/export/[^"]+)"', page)[1])


def export_statuses(client, url):
    text = client.get(url).getvalue().decode("utf-8-sig")
    return [row["status"] for row in csv.DictReader(io.StringIO(text))]


@pytest.mark.parametrize("filters", [{}, {"since": "1h"}, {"until": "2099-01-01T00:00:00Z"}])
@pytest.mark.parametrize("row_count", [0, 3])
def test_export_link_omits_rows_stored_after_page(
    client_as_support, traffic, checkout, clock, filters, row_count
):
    traffic.send_requests(checkout, times=row_count)
    traffic.flush_and_ingest()
    url = get_export_url(client_as_support, **filters)

    clock.shift(5)
    for age in (0, 5, 30):  # A slow request is stored after newer ones.
        traffic.send_requests(checkout, status=500, sent_at=time.time() - age)
    traffic.flush_and_ingest()

    assert export_statuses(client_as_support, url) == ["202"] * row_count


def test_export_link_keeps_request_that_was_open(client_as_support, traffic, checkout, clock):
    record = traffic.open_request(checkout)
    clock.shift(1)
    traffic.send_requests(checkout)
    traffic.flush_and_ingest()
    url = get_export_url(client_as_support)

    clock.shift(1)
    traffic.complete_request(record, status=200)
    traffic.send_requests(checkout, status=500)
    traffic.flush_and_ingest()

    assert export_statuses(client_as_support, url) == ["202", "200"]


def test_export_with_invalid_snapshot_is_rejected(client_as_support):
    assert client_as_support.get("/requests/export/?max_id=x").status_code == 400
