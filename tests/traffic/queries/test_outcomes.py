"""Outcome counts and latency in the rollups, as each query reads them."""

import time
from datetime import timedelta
from functools import reduce

import pytest
from django.utils import timezone

from dashboard.core.periods import DAY, HOUR, MINUTE, round_down
from dashboard.nodaro.limits import LIMIT_CAUSES, REQUEST_CAUSES, FailureCause
from dashboard.traffic.ingest.attribution import attribute_pending_credentials
from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.models import CauseRollup, UsageRollup
from dashboard.traffic.models.rollups import UNATTRIBUTED_TOKEN_ID
from dashboard.traffic.queries.outcomes import (
    OutcomeCounts,
    OutcomeTotals,
    get_route_outcomes,
    get_token_outcomes,
)
from dashboard.traffic.queries.search import RequestSearch
from dashboard.traffic.queries.series import SERIES_SPANS, get_usage_series
from dashboard.traffic.queries.timeline import build_request_timeline

pytestmark = pytest.mark.postgresql

RUN = ("POST", "/v1/api/run")
RESPONSES = [
    {"status": 202},
    {"status": 429, "cause": FailureCause.TOKEN_BUDGET, "limit": 30},
    {"status": 402, "cause": FailureCause.OUT_OF_CREDITS},
    {"status": 401, "cause": FailureCause.INVALID_TOKEN, "counted": False},
    {"status": 400},
    {"status": 500, "cause": FailureCause.UPSTREAM_ERROR},
    {"status": 200, "cause": FailureCause.TRUNCATED_RESPONSE},
    {"status": None, "cause": FailureCause.RESPONSE_TIMEOUT},
    {"status": 502, "cause": FailureCause.GATEWAY_FAILURE, "counted": False},
]


def get_totals(token):
    return get_token_outcomes([token.pk], since=timezone.now() - timedelta(hours=2))[token.pk]


def sum_timeline(*, seconds=DAY, **filters):
    until = timezone.now() + timedelta(seconds=1)
    timeline = build_request_timeline(
        RequestSearch(**filters), since=until - timedelta(seconds=seconds), until=until
    )
    return reduce(OutcomeCounts.merge, timeline.outcomes.values())


def test_every_query_counts_each_outcome_and_omits_open_requests(traffic, checkout):
    for response in RESPONSES:
        traffic.send_requests(checkout, **response)
    traffic.open_request(checkout)
    traffic.flush_and_ingest()

    expected = OutcomeCounts(1, 1, 1, 1, 1, upstream_error=3, gateway_error=1)
    point = get_usage_series([checkout], SERIES_SPANS["hour"])[-1]
    assert get_totals(checkout).outcomes == point.outcomes == expected
    assert get_route_outcomes([checkout.pk], since=timezone.now())[RUN].outcomes == expected
    assert sum_timeline() == sum_timeline(seconds=60) == expected
    assert sum_timeline(route=RUN[1]) == sum_timeline(client="n8n") == expected
    assert (expected.failures, expected.error_rate) == (5, 8 / 9)
    assert (point.counted, point.accepted, point.counted_errors) == (7, 1, 5)


def test_open_request_moves_to_its_outcome_when_completed(clock, traffic, checkout):
    traffic.send_requests(checkout)
    record = traffic.open_request(checkout)
    traffic.flush_and_ingest()
    clock.shift(90)
    traffic.complete_request(record, status=500, cause=FailureCause.UPSTREAM_ERROR)
    traffic.flush_and_ingest()
    assert get_totals(checkout).outcomes == OutcomeCounts(success=1, upstream_error=1)


def test_latency_excludes_queue_time_long_requests_and_missing_responses(traffic, checkout):
    for duration_ms, fields in [
        *[(100, {"waited_ms": 30_000})] * 18,
        *[(900, {})] * 2,
        *[(60_000, {"long_running": True})] * 5,
        *[(60_000, {"status": None, "cause": FailureCause.RESPONSE_TIMEOUT})] * 5,
        *[(60_000, {"status": 504, "cause": FailureCause.GATEWAY_FAILURE})] * 5,
    ]:
        traffic.complete_request(traffic.build_record(checkout), duration_ms=duration_ms, **fields)
    traffic.flush_and_ingest()

    latency = get_totals(checkout).latency
    assert latency == get_route_outcomes([checkout.pk], since=timezone.now())[RUN].latency
    assert latency.sample_count == 20
    assert (latency.p50_ms, latency.p95_ms) == pytest.approx((100, 900), rel=0.15)


def test_late_attribution_moves_outcomes_and_latency(traffic, create_local_token):
    for status in (202, 500):
        traffic.send_requests(credential="new", prefix="ndr_0001", status=status)
    traffic.flush_and_ingest()
    token = create_local_token()
    attribute_pending_credentials()

    totals = get_token_outcomes([token.pk, UNATTRIBUTED_TOKEN_ID], since=timezone.now())
    assert totals[token.pk].outcomes == OutcomeCounts(success=1, upstream_error=1)
    assert totals[token.pk].latency.sample_count == 2
    assert totals[UNATTRIBUTED_TOKEN_ID] == OutcomeTotals()


def test_rollup_without_outcomes_reads_as_unclassified(traffic, checkout):
    for step in (MINUTE, HOUR):
        start = round_down(timezone.now(), step)
        UsageRollup.objects.create(
            step=step, start=start, token_id=checkout.pk, requests=200, accepted=200
        )
    totals = get_totals(checkout)
    assert totals.outcomes == OutcomeCounts(unclassified=200)
    assert (totals.outcomes.error_rate, totals.latency.p50_ms) == (None, None)

    traffic.send_requests(checkout)
    traffic.flush_and_ingest()
    point = get_usage_series([checkout], SERIES_SPANS["hour"])[-1]
    assert point.outcomes == sum_timeline() == OutcomeCounts(success=1, unclassified=200)
    assert (point.counted, point.accepted) == (201, 1)


def test_token_outcomes_count_each_minute_of_period_once(clock, traffic, checkout):
    start = timezone.now()
    for _ in range(30):
        traffic.send_requests(checkout)
        clock.shift(10 * MINUTE)
    traffic.flush_and_ingest()

    for first, last in [(0, 30), (1, 3), (4, 6), (2, 27), (5, 11), (7, 7)]:
        since, until = (start + timedelta(minutes=10 * index) for index in (first, last))
        totals = get_token_outcomes([checkout.pk], since=since, until=until)
        assert totals[checkout.pk].outcomes.total == last - first
    assert get_token_outcomes([], since=start) == get_route_outcomes([], since=start) == {}


@pytest.mark.parametrize("cause", sorted(REQUEST_CAUSES))
def test_timeline_by_cause_classifies_every_request_cause(traffic, checkout, cause):
    traffic.send_requests(checkout, cause=cause, status=429 if cause in LIMIT_CAUSES else 500)
    traffic.flush_and_ingest()
    outcomes = sum_timeline(causes=[cause])
    assert (outcomes.total, outcomes.errors) == (1, 1)


def test_failed_run_is_counted_as_run_but_not_as_request(checkout):
    accumulator, now = RollupAccumulator(), time.time()
    accumulator.add_run_result(checkout.pk, now, is_failed=True)
    accumulator.add_run_result(checkout.pk, now, is_failed=False)
    keys = (FailureCause.RUN_FAILED, "", "other", "", "")
    accumulator.add_totals(CauseRollup, checkout.pk, (now, now), *keys, count=1)
    accumulator.save_rollups()

    totals = get_totals(checkout)
    assert (totals.finished_runs, totals.failed_runs, totals.outcomes.total) == (2, 1, 0)
    assert sum_timeline(causes=[FailureCause.RUN_FAILED]).total == 0
