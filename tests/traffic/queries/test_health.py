"""Health from recorded traffic: onset, recovery, sources and scope."""

import time

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dashboard.nodaro.limits import FailureCause
from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.models import RunSyncCheckpoint, UsageRollup
from dashboard.traffic.queries.health import Health, HealthReason, get_health_report
from tests.fixtures.traffic import FakeGatewayTraffic

pytestmark = pytest.mark.postgresql

SUCCESS = {"status": 202}
SERVER_ERROR = {"status": 500, "cause": FailureCause.UPSTREAM_ERROR}
FAILURES = {
    "402": {"status": 402, "cause": FailureCause.OUT_OF_CREDITS},
    "500": SERVER_ERROR,
    "edge": {"status": 502, "cause": FailureCause.EDGE_ERROR},
    "timeout": {"status": None, "cause": FailureCause.RESPONSE_TIMEOUT},
    "truncated": {"status": 200, "cause": FailureCause.TRUNCATED_RESPONSE},
    "gateway": {"status": 502, "cause": FailureCause.GATEWAY_FAILURE},
}
OTHER_ERRORS = {
    HealthReason.RATE_LIMITED: {"status": 429, "cause": FailureCause.TOKEN_BUDGET, "limit": 30},
    HealthReason.AUTH_ERRORS: {"status": 401, "cause": FailureCause.INVALID_TOKEN},
    HealthReason.MOSTLY_ERRORS: {"status": 404},
}


@pytest.fixture
def send(clock, traffic, checkout):
    """Return a function that sends `rate` requests a second for `seconds`, and reports health."""

    def send_and_get_report(response, *, seconds=1, rate=1, token=checkout, duration_ms=50):
        for _ in range(seconds):
            for _ in range(rate):
                sent_at = time.time() - duration_ms / 1000
                record = traffic.build_record(token, sent_at=sent_at)
                traffic.complete_request(record, duration_ms=duration_ms, **response)
            clock.shift(1)
        traffic.flush_and_ingest()
        return get_health_report()

    send_and_get_report(SUCCESS)  # Attributes the credential.
    clock.shift(119)
    return send_and_get_report


def finish_runs(token, *, failed=0, completed=0):
    now = timezone.now()
    checkpoint = {"started_at": now, "newest_at": now, "followed_at": now}
    RunSyncCheckpoint.objects.update_or_create(pk=1, defaults=checkpoint)
    accumulator = RollupAccumulator()
    for is_failed in [True] * failed + [False] * completed:
        accumulator.add_run_result(token.pk, time.time(), is_failed=is_failed)
    accumulator.save_rollups()
    return get_health_report()


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_health_is_failing_from_tenth_failure(send, checkout, failure):
    assert send(failure, rate=9).health is Health.DEGRADED
    report = send(failure)
    assert report.health is report.tokens[checkout.pk].health is Health.FAILING


@pytest.mark.parametrize("healthy_seconds", [117, 120, 121])
@pytest.mark.parametrize("rate", [1, 5])
def test_health_after_healthy_period_leaves_ok_within_5_seconds(send, healthy_seconds, rate):
    assert send(SUCCESS, seconds=healthy_seconds, rate=rate).health is Health.OK
    assert send(SERVER_ERROR, seconds=3, rate=rate).health is Health.DEGRADED
    assert send(SERVER_ERROR, seconds=7, rate=rate).health is Health.FAILING


def test_health_stays_failing_across_minute_boundary(clock, send):
    clock.shift(58)
    send(SERVER_ERROR, rate=10)
    assert send(SUCCESS, seconds=3).health is Health.FAILING


def test_health_counts_timeout_when_it_ends_not_when_sent(send):
    assert send(FAILURES["timeout"], rate=10, duration_ms=300_000).health is Health.FAILING


def test_health_recovers_once_most_of_minute_succeeds(send):
    assert send(SERVER_ERROR, seconds=120).health is Health.FAILING
    assert send(SUCCESS, seconds=16).health is Health.DEGRADED
    assert send(SUCCESS, seconds=16).health is Health.OK


def test_health_with_persistent_partial_failure_stays_degraded(send):
    for _ in range(20):
        send(SERVER_ERROR, rate=6)
        report = send(SUCCESS, seconds=14)
    assert report.reasons == [HealthReason.ELEVATED_FAILURES]


@pytest.mark.parametrize(("reason", "response"), OTHER_ERRORS.items())
def test_health_with_4xx_responses_is_degraded(send, reason, response):
    report = send(response, rate=50)
    assert (report.health, report.reasons[0]) == (Health.DEGRADED, reason)


def test_single_error_of_idle_token_affects_only_that_token(send, create_local_token):
    idle = create_local_token("idle")
    send(SUCCESS, token=idle)
    send(SUCCESS, seconds=70)
    send(SERVER_ERROR, token=idle)
    report = send(SUCCESS, seconds=3)
    assert report.tokens[idle.pk].reasons == [HealthReason.ISOLATED_ERRORS]
    assert report.health is Health.OK


def test_failing_token_is_not_hidden_by_busier_token(send, checkout, create_local_token):
    other = create_local_token("other")
    send(SUCCESS, token=other, rate=500)
    report = send(FAILURES["402"], rate=10)
    assert report.account.health is report.tokens[other.pk].health is Health.OK
    assert report.health is report.tokens[checkout.pk].health is Health.FAILING


def test_unknown_credentials_do_not_change_health(send):
    assert send(SUCCESS, token=None).health is Health.UNKNOWN
    send(SUCCESS)
    for response in (SERVER_ERROR, *OTHER_ERRORS.values()):
        assert send(response, token=None, rate=50).health is Health.OK


def test_health_without_traffic_or_current_source_is_unknown(clock, send, checkout):
    assert send(SUCCESS, rate=0).reasons == [HealthReason.NO_TRAFFIC]
    assert send(SUCCESS, rate=20).health is Health.OK
    clock.shift(6)
    report = get_health_report()
    assert (report.health, report.reasons) == (Health.UNKNOWN, [HealthReason.NO_SOURCE])
    assert finish_runs(checkout).health is Health.UNKNOWN
    assert finish_runs(checkout, completed=1).health is Health.OK


def test_started_run_is_traffic_before_it_finishes(send, checkout):
    accumulator = RollupAccumulator()
    accumulator.add_totals(UsageRollup, checkout.pk, (time.time(), time.time()), runs=1)
    accumulator.save_rollups()
    assert finish_runs(checkout).health is Health.OK


def test_failed_runs_are_not_hidden_by_successful_polls(send, checkout):
    send(SUCCESS, rate=200)
    assert finish_runs(checkout, failed=10).reasons[0] is HealthReason.RUNS_FAILING


def test_latency_rise_degrades_health_only_above_baseline(send):
    assert send(SUCCESS, seconds=180, duration_ms=800).health is Health.OK
    assert send(SUCCESS, seconds=10, duration_ms=1200).health is Health.OK
    assert send(SUCCESS, seconds=5, duration_ms=4000).reasons == [HealthReason.HIGH_LATENCY]
    assert send(SUCCESS, seconds=62, duration_ms=800).health is Health.OK


@pytest.mark.parametrize(
    ("long_running", "expected"), [(False, [HealthReason.STALLED_REQUESTS]), (True, [])]
)
def test_requests_without_response_degrade_health(send, traffic, checkout, long_running, expected):
    send(SUCCESS, seconds=30)
    for _ in range(3):
        traffic.open_request(checkout, long_running=long_running)
    assert send(SUCCESS, seconds=5, rate=0).reasons == expected


def test_open_requests_of_crashed_gateway_are_not_stalled(clock, send, checkout):
    crashed = FakeGatewayTraffic()
    for _ in range(10):
        crashed.open_request(checkout)
    crashed.flush_and_ingest()
    clock.shift(10)
    assert send(SUCCESS).health is Health.OK


def test_health_query_count_is_independent_of_tokens(
    send, create_local_token, django_assert_num_queries
):
    for count in (1, 9):
        for _ in range(count):
            send(SUCCESS, token=create_local_token())
        with django_assert_num_queries(7):
            get_health_report()


@settings(
    derandomize=True,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    bursts=st.lists(
        st.tuples(
            st.sampled_from([*[SUCCESS] * 5, *FAILURES.values(), *OTHER_ERRORS.values()]),
            st.integers(1, 11),
            st.integers(1, 4),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_health_is_never_ok_while_most_requests_fail(clock, send, bursts):
    clock.shift(63)
    success_margin = 0
    for response, seconds, rate in bursts:
        health = send(response, seconds=seconds, rate=rate).health
        success_margin += seconds * rate * (1 if response is SUCCESS else -1)
        if success_margin <= 0:
            assert health in (Health.DEGRADED, Health.FAILING)
