"""Status lists as users type them, and the outcome filter's equivalence to `classify_outcome`."""

from itertools import product

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.nodaro.outcomes import classify_outcome
from dashboard.traffic.errors import InvalidStatusFilterError
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries import search
from dashboard.traffic.queries.filters import OUTCOMES_BY_TERM, parse_filter, parse_term

FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}
ITEMS = st.one_of(
    st.integers(100, 999).map(lambda status: (str(status), {status})),
    st.integers(1, 9).map(lambda digit: (f"{digit}xx", {digit * 100 + n for n in range(100)})),
    st.just(("none", {None})),
)
SEPARATORS = st.sampled_from([",", ", ", " ", " , ", ";", "; ", "/", "|", "\t", "、", ",,"])
STYLES = st.sampled_from([str, str.upper, lambda text: text.translate(FULL_WIDTH)])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(ITEMS, SEPARATORS, STYLES), min_size=1, max_size=8))
def test_status_list_parses_to_union_of_its_items(parts):
    text = "".join(style(item + separator) for (item, _), separator, style in parts)
    expected = set().union(*(statuses for (_, statuses), _, _ in parts))

    statuses = parse_term("status", text)

    assert (set(statuses), len(statuses)) == (expected, len(expected))


@pytest.mark.parametrize("text", [",", "429, teapot", "42", "4290", "429,5x", "0xx", "500-504"])
def test_status_list_with_invalid_item_is_rejected(text):
    with pytest.raises(InvalidStatusFilterError):
        parse_term("status", text)


@pytest.mark.postgresql
def test_outcome_filter_matches_classify_outcome(database, monkeypatch):
    monkeypatch.setattr(search, "MAX_SCANNED_ROWS", 40)
    statuses = [None, 200, 304, 400, 401, 402, 429, 500, 999]
    causes = [None, "upstream_error", "gateway_failure", "response_timeout", "truncated_response"]
    rows = RequestLog.objects.bulk_create(
        RequestLog(sent_at=timezone.now(), status=status, code=code, cause=cause, duration_ms=1)
        for status, code, cause in product(statuses, ["", "code"], causes)
    )

    for term, outcomes in OUTCOMES_BY_TERM.items():
        assert [row.pk for row in parse_filter({"outcome": term}).iterate_rows()] == [
            row.pk
            for row in reversed(rows)
            if classify_outcome(status=row.status, code=row.code, cause=row.cause) in outcomes
        ], term


def test_outcome_and_status_list_filters_use_their_indexes(database):
    with CaptureQueriesContext(connection) as queries:
        for terms in [{"status": "429, 5xx, none"}, *({"outcome": t} for t in OUTCOMES_BY_TERM)]:
            request_search = parse_filter(terms)
            request_search.fetch_page(size=5)
            request_search.take_snapshot()

    with connection.cursor() as cursor:
        for query in queries.captured_queries:
            [(*_, plan)] = cursor.execute(f"EXPLAIN QUERY PLAN {query['sql']}").fetchall()
            assert plan.startswith("SEARCH"), query
            assert "request_time" not in plan, query
