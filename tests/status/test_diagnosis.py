import pytest

from dashboard.nodaro.limits import NON_LIMIT_CAUSES, FailureCause
from dashboard.status.diagnosis import DiagnosisKind, diagnose_limits
from dashboard.status.limits import ERROR_RESPONSES, read_limits_report
from dashboard.status.notes import StatusTone
from dashboard.status.overview import read_overview
from dashboard.status.verdict import VerdictKind, compute_verdict

pytestmark = pytest.mark.usefixtures("frozen_clock")


def get_diagnosis():
    return diagnose_limits(read_limits_report(read_overview()))


def test_error_responses_cover_every_non_limit_cause():
    assert set(ERROR_RESPONSES) == set(NON_LIMIT_CAUSES) - {FailureCause.HIGH_LATENCY}


def test_diagnosis_kind_follows_traffic_and_gateway_freshness(
    create_local_token, traffic, frozen_clock
):
    token = create_local_token()
    assert get_diagnosis().kind == DiagnosisKind.UNOBSERVED
    traffic.send_requests(token)
    traffic.flush_and_ingest()
    assert get_diagnosis().kind == DiagnosisKind.CLEAR
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    assert get_diagnosis().kind == DiagnosisKind.RATE_LIMITED
    frozen_clock.shift(300)
    assert get_diagnosis().kind == DiagnosisKind.STALE


def test_limiter_503_is_not_counted_as_429(create_local_token, traffic, frozen_clock):
    traffic.send_requests(token := create_local_token())
    traffic.send_requests(
        token, times=2, status=503, cause=FailureCause.LIMITER_DOWN, counted=False
    )
    traffic.flush_and_ingest()
    assert get_diagnosis().kind == DiagnosisKind.OTHER_ERRORS

    frozen_clock.shift(120)
    traffic.flush_and_ingest()
    overview, diagnosis = read_overview(), get_diagnosis()
    assert (diagnosis.kind, diagnosis.other_error_count) == (DiagnosisKind.CLEAR, 2)
    assert compute_verdict(overview).kind == VerdictKind.IDLE
    assert [failure.is_limit for failure in overview.failures] == [False]
    assert overview.last_rate_limited_at is None
    assert overview.budgets[0].gauge.rate_limited_past_hour == 0
    assert [row for row in read_limits_report(overview).limit_rows if row.failure_count] == []


@pytest.mark.parametrize(
    ("status", "cause", "success_count", "tone"),
    [
        (402, "out_of_credits", 20, StatusTone.WARN),
        (500, "upstream_error", 20, StatusTone.WARN),
        (502, "edge_error", 20, StatusTone.WARN),
        (None, "response_timeout", 20, StatusTone.WARN),
        (200, "truncated_response", 20, StatusTone.WARN),
        (403, "", 0, StatusTone.INFO),  # The credential is not attributed.
        (403, "", 1, StatusTone.WARN),
        (403, "", 20, StatusTone.INFO),
    ],
)
def test_diagnosis_is_not_green_while_requests_fail(
    create_local_token, traffic, frozen_clock, status, cause, success_count, tone
):
    traffic.send_requests(token := create_local_token(), times=success_count)
    traffic.send_requests(token, times=3, status=status, cause=cause)
    traffic.flush_and_ingest()
    assert (get_diagnosis().tone, get_diagnosis().other_error_count) == (tone, 3)

    frozen_clock.shift(120)
    traffic.send_requests(token)
    traffic.flush_and_ingest()
    assert get_diagnosis().tone == StatusTone.GOOD


def test_diagnosis_repeats_overview_verdict_while_requests_stall(
    create_local_token, traffic, frozen_clock
):
    traffic.send_requests(token := create_local_token())
    for _ in range(12):
        traffic.open_request(token)
    traffic.flush_and_ingest()
    frozen_clock.shift(5)
    traffic.flush_and_ingest()

    diagnosis, verdict = get_diagnosis(), compute_verdict(read_overview())
    assert (diagnosis.kind, diagnosis.tone) == (DiagnosisKind.UNHEALTHY, StatusTone.WARN)
    assert diagnosis.headline == verdict.headline


@pytest.mark.parametrize(
    ("status", "cause", "count", "expected_tone"),
    [
        (429, "token_budget", 40, "warn"),
        (500, "upstream_error", 3, "warn"),
        (500, "upstream_error", 40, "bad"),
    ],
)
def test_failure_has_tone_of_header(
    create_local_token, traffic, status, cause, count, expected_tone
):
    traffic.send_requests(token := create_local_token(), times=20)
    traffic.send_requests(token, times=count, status=status, cause=cause)
    traffic.flush_and_ingest()

    overview = read_overview()

    assert overview.sources.health_indicator.tone == expected_tone
    assert get_diagnosis().tone == compute_verdict(overview).tone == expected_tone
