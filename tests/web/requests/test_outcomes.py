"""Outcomes in the request log's rows, chart and filters."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone, translation

from dashboard.cli.management.commands.requests import Command
from dashboard.nodaro.limits import REQUEST_CAUSES
from dashboard.nodaro.routes import KNOWN_ROUTES
from dashboard.traffic import errors
from dashboard.traffic.models import UsageRollup
from dashboard.traffic.models.rollups import OUTCOME_FIELDS
from dashboard.traffic.queries.filters import parse_filter
from dashboard.web.requests.forms import RequestFilterForm
from tests.web.requests.test_links import get_linked_counts


def get_series_totals(page):
    chart = page.context["chart"].build_chart()
    return {series.label: sum(filter(None, series.values)) for series in chart.series}


@pytest.mark.parametrize(
    ("status", "cause", "code", "name", "remedy"),
    [
        (402, "out_of_credits", "budget_exceeded", "Workspace budget spent", "organization admin"),
        (402, "", "insufficient_credits", "Account out of credits", "Add credits"),
        (500, "upstream_error", "", "Nodaro server error", "The fault is at Nodaro"),
        (999, "", "", "Nodaro server error", "The fault is at Nodaro"),
        (502, "edge_error", "", "Edge proxy error", "A proxy in front of Nodaro"),
        (None, "response_timeout", "gateway_client_left", "Response timeout", "client’s timeout"),
        (None, "gateway_failure", "gateway_unreachable", "Gateway failure", "were not sent"),
        (200, "truncated_response", "", "Truncated response", "closed mid-response"),
    ],
)
def test_failed_request_has_failure_tone_cause_and_remedy(
    client_as_support, traffic, checkout, status, cause, code, name, remedy
):
    traffic.send_requests(checkout, status=status, cause=cause, code=code)
    traffic.flush_and_ingest()

    page = client_as_support.get("/requests/")

    [row] = page.context["rows"]
    assert f'<span class="badge bad">{status or "No response"}</span>' in page.text
    assert name in page.text.partition("log-status")[2]
    assert remedy in client_as_support.get("/requests/details/", {"id": row.request.pk}).text
    assert get_series_totals(page) == {"Succeeded": 0, "Rate limited": 0, "Failed": 1}


def test_open_stream_is_not_shown_as_success(client_as_support, traffic, checkout):
    traffic.complete_request(traffic.open_request(checkout), status=200, body_pending=True)
    traffic.flush_and_ingest()

    page = client_as_support.get("/requests/")

    assert "still being relayed" in page.text
    assert "log-success" not in page.text
    assert get_series_totals(page)["No result yet"] == page.context["chart"].request_count == 1


@pytest.mark.parametrize(
    ("query", "expected_counts"),
    [
        ("", [1, 2, 7, 5]),
        ("outcome=out_of_credits", [3]),
        ("outcome=failed&client=n8n", [7]),
        ("status=429, 5xx", [2, 4]),
    ],
)
def test_chart_totals_link_to_their_requests(
    client_as_support, traffic, checkout, query, expected_counts
):
    traffic.send_requests(checkout)
    traffic.send_rate_limited(checkout, times=2)
    traffic.send_requests(checkout, times=3, status=402, cause="out_of_credits")
    traffic.send_requests(checkout, times=4, status=500, cause="upstream_error")
    traffic.send_requests(checkout, times=5, status=404)
    traffic.flush_and_ingest()

    counts = get_linked_counts(client_as_support, f"/requests/?{query}")

    assert counts == [(count, count) for count in expected_counts]


def test_chart_shows_rollups_without_outcomes_as_unclassified(client_as_support, traffic, checkout):
    traffic.send_requests(checkout, times=3, status=402)
    traffic.send_rate_limited(checkout, times=2)
    traffic.flush_and_ingest()
    UsageRollup.objects.update(**dict.fromkeys(OUTCOME_FIELDS.values(), 0))

    totals = get_series_totals(client_as_support.get("/requests/"))

    assert totals == {"Succeeded": 0, "Rate limited": 2, "Failed": 0, "Unclassified": 3}


@pytest.mark.parametrize("age_days", [4, 60])
def test_kolkata_total_bars_and_listed_period_agree(client_as_support, traffic, checkout, age_days):
    client_as_support.cookies["tokendeck_zone"] = "Asia/Kolkata"
    with timezone.override("Asia/Kolkata"):
        since = timezone.localtime().replace(hour=0, minute=0) - timedelta(days=age_days)
    until = since + timedelta(days=3)
    for boundary, count in [(since, 1), (until, 2)]:
        for minutes in (-45, -15, 15, 45):
            sent_at = boundary.timestamp() + 60 * minutes
            traffic.send_rate_limited(checkout, times=count, sent_at=sent_at)
    traffic.flush_and_ingest()

    period = {"since": f"{since:%Y-%m-%d}", "until": f"{until:%Y-%m-%d}"}
    page = client_as_support.get("/requests/", period, follow=True)
    counted_page = client_as_support.get(f"/requests/{page.context['counted_period_query']}")

    total = page.context["chart"].request_count
    assert total == sum(get_series_totals(page).values()) == len(counted_page.context["rows"])
    assert total == counted_page.context["chart"].request_count
    assert ("List the counted period" in page.text) == (total != len(page.context["rows"]))
    assert "List the counted period" not in counted_page.text


def test_page_and_command_offer_only_request_causes(database):
    parser = Command().create_parser("tokendeck", "requests")
    [option] = [action for action in parser._actions if action.dest == "cause"]
    page_choices = [value for value, _ in RequestFilterForm({}).fields["cause"].widget.choices]

    assert page_choices[1:] == option.choices == ["any", *REQUEST_CAUSES]


@pytest.mark.parametrize("language", ["en", "pt-br", "ko"])
def test_form_accepts_its_placeholders_and_choices(database, language):
    with translation.override(language):
        for name, field in RequestFilterForm({}).fields.items():
            examples = [value for value, _ in getattr(field.widget, "choices", [])]
            placeholder = str(field.widget.attrs.get("placeholder", ""))
            for example in [*examples, re.sub(r"^(e\.g\.|ex\.?:?|예:?)\s+", "", placeholder)]:
                assert RequestFilterForm({name: example}).errors == {}, example


def test_parser_accepts_examples_in_help_and_error_messages(database):
    parser = Command().create_parser("tokendeck", "requests")
    texts = [(action.dest, action.help or "") for action in parser._actions]
    texts += [
        ("route", str(errors.InvalidRouteFilterError())),
        ("address", str(errors.InvalidAddressFilterError())),
    ]
    examples = [
        (term, example.strip("'."))
        for term, text in texts
        if term != "zone" and (match := re.search(r"such as ([^;]+)", text))
        for example in match[1].split(" or ")
    ]

    assert {term for term, _ in examples} == {"status", "route", "address", "since"}
    for term, example in examples:
        assert parse_filter({term: example}) != parse_filter({})


def test_route_suggestions_are_bounded_and_include_busiest(
    client_as_support, traffic, checkout, create_local_token
):
    routes = sorted(KNOWN_ROUTES)[:80]
    for token, token_routes in [(checkout, routes[:40]), (create_local_token(), routes[40:])]:
        for route in token_routes:
            traffic.send_requests(token, route=route)
    traffic.send_requests(checkout, times=2, route="/v1/me")
    traffic.flush_and_ingest()

    suggestions = client_as_support.get("/requests/").context["routes"]

    assert {"/v1/me", "/v1/api/run"} <= set(suggestions)
    assert len(suggestions) <= 45
