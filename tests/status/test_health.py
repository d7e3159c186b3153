"""Health on the overview, in the header and in `status --json`."""

import re

import pytest
from django.utils import timezone
from django.utils.html import strip_tags
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dashboard.core import times
from dashboard.incidents.models import Incident
from dashboard.status.budgets import SparklineBar
from dashboard.status.overview import read_overview
from dashboard.status.verdict import VerdictKind
from dashboard.traffic.ingest.run_sync import sync_runs
from dashboard.traffic.models import UsageRollup
from dashboard.web.icons import ICONS

pytestmark = pytest.mark.usefixtures("frozen_clock")

SERVER_ERROR = {"status": 500, "cause": "upstream_error", "code": "internal_error"}
NO_CREDITS = {"status": 402, "cause": "out_of_credits", "code": "insufficient_credits"}
UNAUTHORIZED = {"status": 401, "cause": "dead_token", "counted": False}
INVALID = {"status": 400, "code": "validation_error"}
LIMITER_DOWN = {"status": 503, "cause": "limiter_down", "counted": False}
WEBHOOK = {"route": "/v1/webhooks/:token", "status": 429, "cause": "webhook"}
FAILURES = [
    SERVER_ERROR,
    NO_CREDITS,
    UNAUTHORIZED,
    INVALID,
    LIMITER_DOWN,
    {"status": 404, "code": "not_found"},
    {"status": 429, "cause": "token_budget", "code": "rate_limited"},
    {"status": 502, "cause": "edge_error"},
    {"status": 502, "cause": "gateway_failure", "code": "gateway_unreachable"},
    {"status": None, "cause": "response_timeout"},
    {"status": 200, "cause": "truncated_response"},
]


@pytest.fixture
def add_known_token(add_token, traffic, frozen_clock):
    """Return a factory of tokens whose credential was attributed before the health window."""

    def add_attributed_token(name="checkout", **fields):
        traffic.send_requests(token := add_token(name, **fields))
        traffic.flush_and_ingest()
        frozen_clock.shift(120)
        return token

    return add_attributed_token


def get_section_text(client, section_id):
    pattern = rf'<section id="{section_id}".*?</section>'
    return " ".join(strip_tags(re.search(pattern, client.get("/").text, re.DOTALL)[0]).split())


@st.composite
def mostly_failing_traffic(draw):
    """Return (second, token index, count, fields) batches in which failures are the majority."""
    seconds, indexes = st.integers(0, 55), st.integers(0, 1)
    counts = st.integers(1, 20)
    failure_batches = st.tuples(seconds, indexes, counts, st.sampled_from(FAILURES)) | st.tuples(
        seconds,
        st.just(2),
        counts,
        st.just(SERVER_ERROR),  # A 5xx attributes no credential.
    )
    batches = draw(st.lists(failure_batches, min_size=1, max_size=4))
    success_count = draw(st.integers(0, sum(count for _, _, count, _ in batches) - 1))
    batches.append((draw(seconds), draw(indexes), success_count, {}))
    return sorted(batches, key=lambda batch: batch[0])


def test_nothing_reports_ok_while_most_requests_fail(
    add_token, add_known_token, traffic, frozen_clock, client_as_support, get_status_json
):
    tokens = [add_known_token(), add_known_token("reports"), add_token("unattributed")]

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(mostly_failing_traffic())
    def check_traffic(batches):
        frozen_clock.shift(130)
        elapsed_seconds = 0
        margins = [0] * len(tokens)
        for second, index, count, fields in batches:
            frozen_clock.shift(second - elapsed_seconds)
            elapsed_seconds = second
            traffic.send_requests(tokens[index], times=count, **fields)
            margins[index] += count if fields else -count
        traffic.flush_and_ingest()

        status, worst_index = get_status_json(), margins.index(max(margins))
        assert status["health"] in ("failing", "degraded")
        assert status["tokens"][worst_index]["health"] in ("failing", "degraded")
        token_path = f"/tokens/{tokens[worst_index].pk}/"
        for path in ("/", "/limits/", "/incidents/", "/gateway/", token_path):
            page = client_as_support.get(path).text
            assert f'data-health="{status["health"]}"' in page
            assert not re.search(r'class="[^"]*(verdict|notice|empty|health)[^"]* good', page), path
            assert ICONS["good"] not in page, path
            assert "are succeeding" not in page

    check_traffic()


@pytest.mark.parametrize("path", ["/", "/tokens/", "/audit/", "/overview/sources/"])
def test_header_shows_health_as_text_with_token_count(
    add_known_token, traffic, client_as_support, path
):
    def get_indicator_text():
        traffic.flush_and_ingest()
        link = re.search(r'<a id="health".*?</a>', client_as_support.get(path).text, re.DOTALL)[0]
        return strip_tags(link).strip()

    token = add_known_token()
    assert get_indicator_text() == "No traffic seen"
    traffic.send_requests(token)
    assert get_indicator_text() == "Healthy 1 token"
    traffic.send_requests(token, times=20, **SERVER_ERROR)
    assert get_indicator_text() == "Failing 1 token"


def test_unknown_credentials_change_neither_health_nor_headline(
    add_known_token, traffic, get_verdict, get_status_json
):
    token = add_known_token()
    traffic.send_requests(token)
    traffic.send_requests(times=300, **UNAUTHORIZED)
    traffic.send_requests(times=300, path="a41f", **WEBHOOK)
    traffic.flush_and_ingest()
    assert get_status_json()["health"] == "ok"

    traffic.send_requests(token, times=3, **UNAUTHORIZED)
    assert "checkout was rejected 3 times" in get_verdict().headline
    traffic.send_requests(token, times=20, **INVALID | {"status": 404})
    traffic.send_requests(token, times=40, **NO_CREDITS)
    assert get_verdict().headline.startswith("Account out of credits: 40 requests from checkout")


def test_token_with_only_5xx_is_failing_before_attribution(
    add_token, add_known_token, traffic, get_verdict, get_status_json
):
    known, new = add_known_token(), add_token("new")
    traffic.send_requests(known)
    traffic.send_requests(known, times=20, credential="another-secret", **SERVER_ERROR)
    traffic.flush_and_ingest()
    assert get_status_json()["health"] == "ok"

    traffic.send_requests(new, times=20, **SERVER_ERROR)
    assert get_verdict().headline.startswith("Nodaro server error: 40 requests failed")
    assert [token["health"] for token in get_status_json()["tokens"]] == ["ok", "failing"]

    traffic.send_requests(new)
    recent = get_verdict().overview.budgets[1].assessment.recent.outcomes
    assert (recent.upstream_error, recent.success) == (20, 1)


def test_isolated_failure_is_listed_under_ok_verdict(add_known_token, traffic, get_verdict):
    traffic.send_requests(token := add_known_token(), times=99)
    traffic.send_requests(token, **SERVER_ERROR)
    verdict = get_verdict()
    assert (verdict.tone, verdict.headline) == ("good", "Requests are succeeding.")
    assert verdict.detail.startswith("99 of 100 requests succeeded in the past minute.")
    assert [failure.is_ongoing for failure in verdict.overview.failures] == [False]


def test_client_errors_take_headline_from_unknown_credentials(
    add_known_token, traffic, get_verdict
):
    traffic.send_requests(add_known_token(), times=9, **INVALID)
    traffic.send_requests(times=50, **UNAUTHORIZED)
    assert get_verdict().headline == "checkout: 9 of 9 requests failed in the past minute."
    assert get_verdict().tone == "warn"


def test_verdict_names_every_affected_token(add_known_token, traffic, get_verdict):
    for token, count in [(add_known_token(), 40), (add_known_token("reports"), 10)]:
        traffic.send_requests(token, times=count, **SERVER_ERROR)
    assert "40 requests from checkout failed" in get_verdict().headline
    assert get_verdict().detail.endswith("Also affected: reports.")


def test_new_cause_replaces_larger_cause_that_stopped(
    add_known_token, traffic, get_verdict, frozen_clock
):
    traffic.send_requests(token := add_known_token(), times=200, **NO_CREDITS)
    frozen_clock.shift(1)
    traffic.send_requests(token, times=10, **SERVER_ERROR)
    frozen_clock.shift(4)
    assert get_verdict().headline.startswith("Nodaro server error: 10 requests")


def test_slow_failure_leads_when_it_finishes(add_known_token, traffic, get_verdict, frozen_clock):
    token = add_known_token()
    records = [traffic.open_request(token) for _ in range(10)]
    frozen_clock.shift(100)
    for record in records:
        traffic.complete_request(record, status=524, cause="edge_error")
    assert get_verdict().headline.startswith("Edge proxy error: 10 requests from checkout")


def test_later_caller_is_named_and_counted_as_in_its_incident(
    simulation, token, get_verdict, client_as_support
):
    simulation.overload_token(token, 3, demand=90, address="10.0.0.1", client="caller-a")
    simulation.run_minutes(10)
    started_at = timezone.now()
    simulation.overload_token(token, 2, demand=40, address="10.0.0.2", client="caller-b")

    verdict, incident = get_verdict(), Incident.objects.get(closed_at=None)
    assert (incident.count, incident.started_at) == (20, started_at)
    assert verdict.headline.endswith(f"20 times since {times.format_time(started_at)}.")
    assert verdict.detail.endswith("Top caller: 10.0.0.2 caller-b.")
    assert [
        (failure.client, failure.group.count, failure.is_ongoing, failure.incident_id)
        for failure in verdict.overview.failures
    ] == [("caller-b", 20, True, incident.pk), ("caller-a", 180, False, None)]
    assert "Ongoing 10.0.0.2 caller-b" in get_section_text(client_as_support, "failures")
    assert verdict.overview.budgets[0].gauge.rate_limited_past_hour == 200


def test_active_caller_is_named_within_one_incident(simulation, token, get_verdict):
    simulation.overload_token(token, 3, demand=90, client="caller-a")
    simulation.run_minutes(2)
    simulation.overload_token(token, 1, demand=40, client="caller-b")
    failure, incident = get_verdict().failure, Incident.objects.get()
    assert failure.client == "caller-b"
    assert (failure.group.count, failure.group.first_at) == (incident.count, incident.started_at)


def test_row_is_stale_when_gateway_stops_at_limit(
    connected, add_token, traffic, frozen_clock, client_as_support, run_command
):
    traffic.send_requests(add_token("checkout", rate_limit=10), times=10)
    traffic.flush_and_ingest()
    frozen_clock.shift(30)
    sync_runs()
    row = get_section_text(client_as_support, "budgets")
    assert "10 / 10 stale, from 30 s ago" in row
    assert "stale 10 10/min" in row
    assert "0 runs" not in row + run_command("status")
    assert get_section_text(client_as_support, "verdict").startswith(
        "Errors and 429s are not being"
    )
    assert "None seen in the past hour" not in get_section_text(client_as_support, "failures")


def test_limiter_503_implies_no_429(
    add_known_token, traffic, get_verdict, frozen_clock, client_as_support
):
    traffic.send_requests(token := add_known_token(), **LIMITER_DOWN)
    frozen_clock.shift(120)
    traffic.send_requests(token)
    assert get_verdict().kind == VerdictKind.CLEAR
    assert "No 429s seen in the past hour." in get_verdict().detail
    assert get_section_text(client_as_support, "failures").startswith("Recent failures")


def test_webhook_flood_headline_has_no_subject(traffic, get_verdict):
    for index in range(300):
        traffic.send_requests(path=f"{index:04}", **WEBHOOK)
    assert re.match(r"Webhook: \d+ requests were rate limited since", get_verdict().headline)


def test_row_shows_error_rate_and_latency(token, traffic, client_as_support):
    for duration_ms, fields in [(100, {})] * 15 + [(2000, SERVER_ERROR)] * 5:
        traffic.complete_request(traffic.build_record(token), duration_ms=duration_ms, **fields)
    traffic.flush_and_ingest()
    row = get_section_text(client_as_support, "budgets")
    assert "25% errors in the past hour p50 / p95: 99 ms / 1.8 s" in row


def test_sparkline_draws_old_rollups_as_unclassified(token, traffic):
    traffic.send_requests(token, times=7)
    traffic.flush_and_ingest()
    UsageRollup.objects.update(outcome_success=0, counted_successes=0)
    [budget] = read_overview().budgets
    assert budget.sparkline_totals == SparklineBar(unclassified=7)
    assert budget.past_hour.outcomes.error_rate is None
