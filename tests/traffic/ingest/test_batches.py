import random
import time
from dataclasses import astuple
from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.db.models import Sum
from django.utils import timezone

from dashboard.nodaro import window as rule
from dashboard.nodaro.limits import FailureCause
from dashboard.nodaro.window_builder import compute_windows
from dashboard.tokens.queries import get_limit_steps
from dashboard.traffic.ingest.batches import ingest_historical_records, ingest_pending_batches
from dashboard.traffic.ingest.windows import MAX_ACCEPTED_PER_WINDOW, convert_to_window
from dashboard.traffic.models import (
    CallerRollup,
    CauseRollup,
    RecordBatch,
    RecordLoss,
    RequestLog,
    RouteRollup,
    StoredAttempt,
    UsageRollup,
)
from dashboard.traffic.queries import token_usage
from dashboard.traffic.queries.limit_responses import list_recent_limit_responses
from dashboard.traffic.queries.series import SERIES_SPANS, get_usage_series
from dashboard.traffic.retention.policy import delete_expired_ingest_state
from tests.fixtures.traffic import FakeGatewayTraffic

pytestmark = pytest.mark.postgresql


def sum_usage_column(column):
    totals_by_step = UsageRollup.objects.values_list("step").annotate(Sum(column))
    [total] = {value for _, value in totals_by_step}
    return total


def test_response_replaces_open_row(clock, traffic, checkout):
    traffic.send_requests(checkout)
    record = traffic.open_request(checkout)
    traffic.flush_and_ingest()
    assert RequestLog.objects.get(status=None).is_open

    clock.shift(3)
    traffic.complete_request(record, status=200, execution_id="run-1")
    traffic.flush_and_ingest()
    row = RequestLog.objects.get(execution_id="run-1")
    assert (row.token, row.status, row.duration_ms) == (checkout, 200, 3000)
    assert (
        RequestLog.objects.count(),
        sum_usage_column("requests"),
        sum_usage_column("accepted"),
    ) == (2, 2, 2)


def test_response_keeps_open_row_of_other_gateway(traffic, checkout):
    other_gateway = FakeGatewayTraffic()
    other_gateway.open_request(checkout)
    other_gateway.flush_and_ingest()
    traffic.send_requests(checkout)
    traffic.flush_and_ingest()
    assert (RequestLog.objects.count(), sum_usage_column("accepted")) == (2, 2)


def test_uncounted_response_releases_budget(clock, traffic, checkout):
    traffic.send_requests(checkout)
    clock.shift(100)
    record = traffic.open_request(checkout)
    assert traffic.get_gauge(checkout).used == 1

    traffic.complete_request(record, status=400, counted=False)
    gauge = traffic.get_gauge(checkout)
    assert (gauge.used, gauge.resets_in_seconds) == (0, None)
    assert (sum_usage_column("accepted"), sum_usage_column("failed")) == (1, 1)


def test_open_request_closes_when_gateway_crashes(clock, traffic, checkout):
    traffic.open_request(checkout)
    traffic.flush_and_ingest()
    clock.shift(6)
    row = RequestLog.objects.get()
    assert (row.status, row.is_open) == (None, False)


def test_response_completes_request_after_missed_heartbeats(clock, traffic, checkout):
    record = traffic.open_request(checkout)
    traffic.flush_and_ingest()
    clock.shift(300)
    delete_expired_ingest_state()
    traffic.complete_request(record)
    traffic.flush_and_ingest()
    assert (RequestLog.objects.get().status, sum_usage_column("requests")) == (202, 1)


def test_ingest_counts_records_once_after_partial_failure(traffic, checkout):
    def fail_on_peak_update(execute, statement, *arguments):
        if 'SET "peak"' in statement:
            raise OperationalError
        return execute(statement, *arguments)

    traffic.send_requests(checkout, times=3)
    traffic.recorder.flush()
    with connection.execute_wrapper(fail_on_peak_update), pytest.raises(OperationalError):
        ingest_pending_batches()
    ingest_pending_batches()
    assert (RequestLog.objects.count(), sum_usage_column("requests")) == (3, 3)


def test_probe_fills_gauge_without_being_counted(traffic, checkout):
    traffic.send_requests(checkout)
    record = traffic.open_request(checkout)
    traffic.flush_and_ingest()
    record.status, record.cause, record.limit, record.duration_ms = (
        429,
        FailureCause.TOKEN_BUDGET,
        30,
        0,
    )
    traffic.recorder.record_probe(record)
    assert traffic.get_gauge(checkout).used == 30

    traffic.complete_request(record, cause="", limit=None, waited_ms=4000)
    gauge = traffic.get_gauge(checkout)
    assert (gauge.rate_limited_past_hour, gauge.queued_past_hour) == (0, 1)
    assert (RequestLog.objects.count(), list_recent_limit_responses()) == (2, [])


def test_ingest_sanitizes_values_that_do_not_fit_columns(traffic, checkout):
    traffic.send_requests(
        checkout, client="a\0b'); --", retry_after=10**18, execution_id="x" * 9000
    )
    traffic.flush_and_ingest()
    row = RequestLog.objects.get()
    assert (row.client, row.retry_after) == ("a\ufffdb'); --", None)


def test_undecodable_batch_is_recorded_as_loss(traffic, checkout):
    traffic.send_requests(checkout, times=2)
    traffic.recorder.flush()
    RecordBatch.objects.update(lines=b"[")
    traffic.send_requests(checkout)
    traffic.flush_and_ingest()
    assert (RecordLoss.objects.get().count, RequestLog.objects.count()) == (2, 1)


def test_high_cardinality_keys_leave_rollups_bounded_and_totals_exact(traffic, checkout):
    for batch_index in range(3):
        for number in range(400):
            name = f"{batch_index}-{number}"
            unique_fields = dict.fromkeys(
                ("credential", "prefix", "client", "address", "route"), name
            )
            traffic.send_requests(status=401, cause=FailureCause.INVALID_TOKEN, **unique_fields)
        traffic.send_requests(checkout, client=f"worker-{batch_index}")
        traffic.flush_and_ingest()

    assert CallerRollup.objects.count() < 110
    assert RouteRollup.objects.count() < 110
    assert CauseRollup.objects.count() < 2 * 110
    assert CallerRollup.objects.aggregate(n=Sum("requests")) == {"n": 1203}
    assert (
        sum(
            group.count
            for group in list_recent_limit_responses(causes=[FailureCause.INVALID_TOKEN])
        )
        == 1200
    )
    callers = token_usage.list_caller_totals([checkout.pk], since=timezone.now())
    assert {caller.client for caller in callers} == {"worker-0", "worker-1", "worker-2"}


def test_repeated_429s_are_sampled_into_attempts(traffic, checkout):
    traffic.send_requests(checkout, times=30)
    traffic.send_rate_limited(checkout, times=1500)
    assert traffic.get_gauge(checkout).rate_limited_past_hour == 1500
    assert StoredAttempt.objects.count() == 31


def test_attempts_are_capped_per_window(traffic, checkout):
    for _ in range(2):
        traffic.send_requests(checkout, times=MAX_ACCEPTED_PER_WINDOW)
        traffic.flush_and_ingest()
    assert (StoredAttempt.objects.count(), sum_usage_column("accepted")) == (
        MAX_ACCEPTED_PER_WINDOW,
        2 * MAX_ACCEPTED_PER_WINDOW,
    )


def test_out_of_order_records_from_two_gateways_yield_same_windows(clock, create_local_token):
    rng, token = random.Random(1), create_local_token(rate_limit=5)
    gateways = [FakeGatewayTraffic(), FakeGatewayTraffic()]
    gateways[0].send_requests(token, method="GET", route="/v1/me", status=200)
    gateways[0].flush_and_ingest()
    attempts, ends_at, used = [], 0, 0
    for _ in range(120):
        clock.shift(rng.choice([0.3, 1, 3, 25]))
        if time.time() >= ends_at:
            ends_at, used = time.time() + 60, 0
        used += 1
        traffic = rng.choice(gateways)
        traffic.send_rate_limited(token) if used > 5 else traffic.send_requests(token)
        attempts.append(
            rule.CountedRequest(time.time(), time.time(), used > 5, 5 if used > 5 else None)
        )
        if rng.random() < 0.15:
            traffic.flush_and_ingest()
    for traffic in gateways:
        traffic.flush_and_ingest()

    stored = [astuple(convert_to_window(row))[:3] for row in token.windows.order_by("opened_at")]
    assert stored == [
        astuple(window)[:3] for window in compute_windows(attempts, limits=get_limit_steps(token))
    ]


def test_historical_records_produce_usage_series(traffic, create_local_token):
    token = create_local_token(created_at=timezone.now() - timedelta(days=30))
    timestamps = [time.time() - hour * 3600 for hour in range(168)]
    ingest_historical_records(
        traffic.build_record(token, sent_at=timestamp + offset, status=202)
        for timestamp in timestamps
        for offset in (-9, -8)
    )
    delete_expired_ingest_state()
    points = get_usage_series([token], SERIES_SPANS["week"])
    assert {(point.accepted, point.peak, point.limit) for point in points} == {(2, 2, 30)}
    assert StoredAttempt.objects.count() == 2
