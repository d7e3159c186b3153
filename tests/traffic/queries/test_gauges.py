from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import LimitChange, Token
from dashboard.traffic.queries.enforcement import find_limit_mismatches, find_unenforced_revocations
from dashboard.traffic.queries.gateway_status import (
    CoverageGapKind,
    get_gateway_status,
    list_coverage_gaps,
)
from dashboard.traffic.queries.gauges import BudgetGauge, get_gauges
from tests.fixtures.traffic import FakeGatewayTraffic

pytestmark = pytest.mark.postgresql


def read_gauge(token):
    return get_gauges([Token.objects.get(pk=token.pk)])[token.pk]


def update_token(token, **fields):
    if "rate_limit" in fields:
        LimitChange.objects.create(token=token, old=token.rate_limit, new=fields["rate_limit"])
    Token.objects.filter(pk=token.pk).update(changed_at=timezone.now(), **fields)


def test_gauge_without_source_has_only_limit(traffic, checkout):
    assert traffic.get_gauge(checkout) == BudgetGauge(limit=30)


def test_gauge_counts_down_and_resets(clock, traffic, checkout):
    traffic.send_requests(checkout, times=12)
    traffic.send_requests(checkout, method="GET", route="/v1/me", status=200)
    clock.shift(19)
    gauge = traffic.get_gauge(checkout)
    assert (gauge.used, gauge.resets_in_seconds, gauge.approximate) == (12, 41, True)

    clock.shift(41)
    gauge = traffic.get_gauge(checkout)
    assert (gauge.used, gauge.resets_in_seconds) == (0, None)
    traffic.send_requests(checkout)
    assert not traffic.get_gauge(checkout).approximate


def test_gauge_shows_old_limit_while_enforced(clock, traffic, checkout):
    traffic.send_requests(checkout, times=30)
    update_token(checkout, rate_limit=60)
    clock.shift(5)
    traffic.send_rate_limited(checkout, limit=30)
    gauge = traffic.get_gauge(checkout)
    assert (gauge.used, gauge.limit) == (30, 30)

    clock.shift(5)
    traffic.send_requests(checkout)
    gauge = traffic.get_gauge(checkout)
    assert (gauge.used, gauge.limit, gauge.resets_in_seconds) == (31, 60, 50)


def test_gauge_is_stale_while_gateway_is_not_reporting(clock, traffic, checkout):
    traffic.send_requests(checkout, times=7)
    traffic.flush_and_ingest()
    clock.shift(90)
    gauge = read_gauge(checkout)
    assert (gauge.stale, gauge.used, gauge.resets_in_seconds, gauge.last_used) == (
        True,
        None,
        None,
        7,
    )
    assert not traffic.get_gauge(checkout).stale


def test_gateway_status_is_stale_when_ingestion_lags(clock, traffic, checkout):
    traffic.send_requests(checkout)
    traffic.recorder.flush()
    clock.shift(10)
    traffic.recorder.flush()
    assert (get_gateway_status().running_count, get_gateway_status().is_fresh) == (1, False)


def test_bypass_requires_records_from_all_gateways(clock, traffic, checkout):
    other_gateway = FakeGatewayTraffic()
    other_gateway.flush_and_ingest()
    clock.shift(1)
    traffic.send_rate_limited(checkout)
    assert not traffic.get_gauge(checkout).bypassed
    assert other_gateway.get_gauge(checkout).bypassed

    clock.shift(16 * 60)
    assert not traffic.get_gauge(checkout).bypassed


def test_late_records_from_other_gateway_explain_429(clock, traffic, checkout):
    other_gateway = FakeGatewayTraffic()
    other_gateway.flush_and_ingest()
    other_gateway.send_requests(checkout, times=30)
    clock.shift(1)
    traffic.send_rate_limited(checkout)
    traffic.flush_and_ingest()
    assert not other_gateway.get_gauge(checkout).bypassed


def test_lost_records_are_not_bypass(checkout):
    traffic = FakeGatewayTraffic(buffer_size=10)
    traffic.send_requests(checkout, times=30)
    traffic.flush_and_ingest()
    traffic.send_rate_limited(checkout)
    gauge = traffic.get_gauge(checkout)
    assert (gauge.used, gauge.bypassed) == (30, False)


@pytest.mark.parametrize(("used_after", "bypassed"), [(3, False), (60, True), (200, True)])
def test_unobserved_last_use_is_bypass(clock, traffic, checkout, used_after, bypassed):
    Token.objects.update(last_used_at=timezone.now() + timedelta(seconds=used_after))
    for _ in range(2):
        traffic.send_requests(checkout)
        clock.shift(120)
    assert traffic.get_gauge(checkout).bypassed == bypassed


def test_last_use_by_queued_request_is_not_bypass(clock, traffic, checkout):
    traffic.send_requests(checkout, times=30)
    clock.shift(20)
    Token.objects.update(last_used_at=timezone.now())
    probe = traffic.build_record(
        checkout, status=429, cause=FailureCause.TOKEN_BUDGET, duration_ms=0
    )
    traffic.recorder.record_probe(probe)
    traffic.recorder.queued_counts = {probe.credential: 1}
    clock.shift(20)
    assert not traffic.get_gauge(checkout).bypassed

    clock.shift(20)
    traffic.recorder.queued_counts = {}
    traffic.send_requests(checkout, waited_ms=40_000)
    assert not traffic.get_gauge(checkout).bypassed


def test_token_that_left_gateway_is_not_observed(clock, traffic, checkout):
    traffic.send_requests(checkout)
    clock.shift(7200)
    Token.objects.update(last_used_at=timezone.now() - timedelta(minutes=1))
    gauge = traffic.get_gauge(checkout)
    assert (gauge.observed, gauge.used, gauge.bypassed) == (False, None, True)


def test_get_gauges_query_count_is_constant(traffic, create_local_token, django_assert_num_queries):
    tokens = [create_local_token() for _ in range(10)]
    for token in tokens:
        traffic.send_requests(token)
    traffic.flush_and_ingest()
    for subset in (tokens[:1], tokens):
        with django_assert_num_queries(7):
            get_gauges(subset)


def test_coverage_gaps_include_stops_and_crashes_but_not_handovers(clock, database):
    start = timezone.now()

    def run_gateway(seconds, *, crash=False):
        traffic = FakeGatewayTraffic()
        clock.shift(seconds)
        traffic.recorder.flush() if crash else traffic.recorder.close()

    run_gateway(10)
    run_gateway(10)
    clock.shift(30)
    run_gateway(10, crash=True)
    clock.shift(1)
    run_gateway(10)
    gaps = [
        (gap.kind, (gap.start - start).seconds, gap.end and (gap.end - start).seconds)
        for gap in list_coverage_gaps(since=start)
    ]
    stopped, crashed = CoverageGapKind.STOPPED, CoverageGapKind.CRASHED
    assert gaps == [(stopped, 20, 50), (crashed, 60, 61), (stopped, 71, None)]


def test_limit_mismatch_is_reported_after_propagation_delay(clock, traffic, checkout):
    update_token(checkout, rate_limit=60)
    clock.shift(59)
    traffic.send_rate_limited(checkout, limit=30)
    traffic.flush_and_ingest()
    assert find_limit_mismatches() == []

    clock.shift(2)
    traffic.send_rate_limited(checkout, limit=30)
    traffic.flush_and_ingest()
    assert find_limit_mismatches() == [(checkout, 30, timezone.now())]

    clock.shift(70)
    traffic.send_requests(checkout, times=31)
    traffic.flush_and_ingest()
    assert find_limit_mismatches() == []


@pytest.mark.parametrize("revocation_field", ["disabled_at", "deleted_at"])
def test_unenforced_revocation_is_reported_after_propagation_delay(
    clock, traffic, checkout, revocation_field
):
    update_token(checkout, **{revocation_field: timezone.now()})
    clock.shift(59)
    traffic.send_requests(checkout)
    clock.shift(2)
    traffic.send_requests(checkout, status=401, counted=False)
    traffic.send_requests(checkout, status=200, method="GET", route="/v1/version")
    traffic.flush_and_ingest()
    assert find_unenforced_revocations() == []

    traffic.send_requests(checkout)
    traffic.flush_and_ingest()
    assert find_unenforced_revocations() == [(checkout, timezone.now())]
