import itertools
from datetime import UTC, datetime

from django.utils import timezone

from dashboard.web.exports import build_csv_response


def test_csv_response_has_byte_order_mark_and_request_time_zone():
    with timezone.override("Asia/Seoul"):
        response = build_csv_response(
            "a.csv", ["이름"], [["ação", datetime(2027, 1, 2, 20, tzinfo=UTC)]]
        )
    expected = "이름\r\nação,2027-01-03T05:00:00.000+09:00\r\n"
    assert response.getvalue() == expected.encode("utf-8-sig")


def test_csv_response_reads_rows_lazily():
    counter = itertools.count()
    response = build_csv_response("a.csv", ["n"], ([number] for number in counter))
    assert b"".join(itertools.islice(response, 2)).count(b"\n") == 500
    assert next(counter) < 500
