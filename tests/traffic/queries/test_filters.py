"""Parsing of the request filter, without a form or a command."""

from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.nodaro.limits import LIMIT_CAUSES
from dashboard.traffic.errors import InvalidFilterError
from dashboard.traffic.queries.filters import parse_filter
from dashboard.traffic.queries.search import RequestSearch


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"token": None, "status": " "}, RequestSearch(token_ids=[], causes=[], statuses=[])),
        (
            {"token": "none", "cause": "any"},
            RequestSearch(token_ids=[None], causes=sorted(LIMIT_CAUSES), statuses=[]),
        ),
        (
            {"cause": "webhook", "status": "none"},
            RequestSearch(token_ids=[], causes=["webhook"], statuses=[None]),
        ),
        ({"status": "5XX"}, RequestSearch(token_ids=[], causes=[], statuses=[*range(500, 600)])),
        ({"status": " ４２９ "}, RequestSearch(token_ids=[], causes=[], statuses=[429])),
    ],
)
def test_parse_filter_converts_keywords_and_status_classes(terms, expected):
    assert parse_filter(terms) == expected


def test_parse_filter_normalizes_route_address_and_times():
    url = "GET https://nodaro.example.com/v1/jobs/42/?x=1"

    search = parse_filter(
        {"route": url, "address": "[2001:DB8:0::1]", "since": "2h", "until": "now"}
    )

    assert (search.route, search.address) == ("/v1/jobs/:id", "2001:db8::1")
    assert (search.since, search.until) == (timezone.now() - timedelta(hours=2), timezone.now())


def test_parse_filter_expands_token_to_its_lineage(checkout, create_local_token):
    successor = create_local_token("checkout", predecessor=checkout)
    create_local_token("other")

    assert set(parse_filter({"token": str(successor.pk)}).token_ids) == {checkout.pk, successor.pk}


def test_parse_filter_redacts_secrets():
    assert parse_filter({"client": "ndr_" + "5c61" * 16}).client == "ndr_5c61..."


def test_parse_filter_keeps_subject_only_if_cause_has_one():
    assert parse_filter({"cause": "webhook", "subject": "a41f00"}).subject == "a41f00"
    assert parse_filter({"cause": "token_budget", "subject": "a41f00"}).subject == ""


@pytest.mark.usefixtures("database")
@pytest.mark.parametrize(
    ("terms", "term", "code"),
    [
        *(({"token": text}, "token", "invalid_token_filter") for text in ("999", "9" * 30, "²")),
        ({"cause": "teapot"}, "cause", "invalid_cause_filter"),
        ({"status": "teapot"}, "status", "invalid_status_filter"),
        ({"route": "run"}, "route", "invalid_route_filter"),
        ({"address": "10.0.4"}, "address", "invalid_address_filter"),
        ({"client": "a\0b"}, "client", "filter_null_character"),
        ({"client": "x" * 201}, "client", "filter_too_long"),
        ({"since": "03/04/2026"}, "since", "ambiguous_date"),
        ({"since": "1h", "until": "2h"}, "until", "empty_period"),
    ],
)
def test_parse_filter_identifies_invalid_term(terms, term, code):
    with pytest.raises(InvalidFilterError) as raised:
        parse_filter(terms)

    assert (raised.value.term, raised.value.error.code) == (term, code)
