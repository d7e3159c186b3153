from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from dashboard.core import times
from dashboard.nodaro.limits import FailureCause, get_limit_definition
from dashboard.status.overview import read_overview
from dashboard.status.verdict import VerdictKind, compute_verdict
from dashboard.tokens.models import Token
from dashboard.tuning.services import set_limit

pytestmark = pytest.mark.usefixtures("frozen_clock")

WEBHOOK = {
    "route": "/v1/webhooks/:token",
    "path": "a41f99",
    "status": 429,
    "cause": FailureCause.WEBHOOK,
}


def exceed_limit(traffic, token, clock, *, request_count):
    """Send `request_count` requests in one window, then advance `clock` to its end."""
    traffic.send_requests(token, times=token.rate_limit)
    traffic.send_rate_limited(token, times=request_count - token.rate_limit)
    traffic.flush_and_ingest()
    clock.shift(60)


def test_verdict_is_unobserved_without_traffic(create_local_token, get_verdict):
    create_local_token()
    assert get_verdict().kind == VerdictKind.UNOBSERVED
    assert (get_verdict().tone, get_verdict().headline) == (
        "info",
        "Errors and 429s are not observed.",
    )


def test_clear_verdict_includes_coverage(create_local_token, traffic, get_verdict):
    create_local_token("reports")
    traffic.send_requests(create_local_token())
    assert (get_verdict().kind, get_verdict().tone) == (VerdictKind.CLEAR, "good")
    assert get_verdict().detail == (
        "1 of 1 request succeeded in the past minute. No 429s seen in the past hour. "
        "Errors and 429s are visible for 1 of 2 tokens."
    )
    assert get_verdict().headline == "Requests are succeeding."


def test_clear_verdict_reports_bypassing_traffic(
    create_local_token, traffic, get_verdict, frozen_clock
):
    traffic.send_requests(create_local_token())
    traffic.flush_and_ingest()
    frozen_clock.shift(120)
    Token.objects.update(last_used_at=timezone.now() - timedelta(minutes=1))
    assert get_verdict().detail.endswith("Some of their traffic bypasses the gateway.")


def test_verdict_is_stale_when_gateway_stops_reporting(create_local_token, traffic, frozen_clock):
    traffic.send_requests(create_local_token())
    traffic.flush_and_ingest()
    frozen_clock.shift(30)
    verdict = compute_verdict(read_overview())
    assert (verdict.tone, verdict.headline) == (
        "warn",
        "Errors and 429s are not being observed right now.",
    )


def test_verdict_is_stale_with_old_429s_and_stopped_gateway(traffic, frozen_clock):
    traffic.send_requests(**WEBHOOK)
    traffic.flush_and_ingest()
    frozen_clock.shift(300)
    assert compute_verdict(read_overview()).kind == VerdictKind.STALE


def test_verdict_names_token_limit_and_demand(
    create_local_token, traffic, get_verdict, frozen_clock
):
    token, since = create_local_token(), times.format_time(timezone.now())
    exceed_limit(traffic, token, frozen_clock, request_count=71)
    verdict = get_verdict()
    assert verdict.headline == f"checkout was rate limited 41 times since {since}."
    assert verdict.detail.startswith("Sending about 71 requests/min against a limit of 30.")
    assert verdict.detail.endswith("Top caller: 10.0.4.7 n8n.")
    assert (verdict.tone, verdict.failure.token) == ("warn", token)
    assert verdict.failure.remedy.raise_to > 71


def test_verdict_suggests_no_raise_at_maximum_limit(
    create_local_token, traffic, get_verdict, frozen_clock
):
    exceed_limit(traffic, create_local_token(rate_limit=120), frozen_clock, request_count=200)
    assert get_verdict().failure.remedy.raise_to is None
    assert "spread the load over more tokens" in get_verdict().detail


def test_verdict_suggests_no_raise_for_webhook(create_local_token, traffic, get_verdict):
    create_local_token()
    traffic.send_requests(times=6, **WEBHOOK)
    assert get_verdict().headline.startswith("Webhook: Trigger #a41f was rate limited 6 times")
    assert "Raising the token limit won’t help" in get_verdict().detail
    assert get_verdict().failure.remedy.raise_to is None


def test_verdict_ranks_429s_above_401s(create_local_token, traffic, get_verdict):
    traffic.send_requests(times=50, status=401, cause=FailureCause.INVALID_TOKEN, counted=False)
    traffic.send_rate_limited(create_local_token())
    assert get_verdict().headline.startswith("checkout was rate limited 1 time since")
    assert get_verdict().detail.endswith("1 more cause is listed below.")


def test_verdict_state_is_stable_for_similar_counts(
    create_local_token, traffic, get_verdict, frozen_clock
):
    token = create_local_token()
    traffic.send_rate_limited(token, times=20)
    frozen_clock.shift(1)
    traffic.send_requests(times=19, **WEBHOOK)
    state = get_verdict().state
    traffic.send_requests(times=2, **WEBHOOK)
    assert get_verdict().state == state


def test_verdict_reports_gateway_failure(create_local_token, traffic, get_verdict):
    token = create_local_token()
    traffic.send_requests(token)
    traffic.send_requests(token, status=502, cause=FailureCause.GATEWAY_FAILURE, code="unreachable")
    assert get_verdict().tone == "warn"
    assert get_verdict().detail.startswith("Not a limit.")


@pytest.mark.parametrize("limit", [60, 120])
def test_verdict_suggests_no_raise_during_propagation(token, actor, traffic, get_verdict, limit):
    set_limit(token=token, limit=limit, actor=actor)
    traffic.send_rate_limited(token, limit=30)
    assert get_verdict().detail.startswith(f"Limit raised to {limit}. Nodaro can take 60 s")
    assert get_verdict().tone == "warn"
    assert get_verdict().failure.remedy.raise_to is None


def test_verdict_reports_unenforced_limit(create_local_token, traffic, get_verdict):
    token = create_local_token(rate_limit=60, changed_at=timezone.now() - timedelta(minutes=5))
    traffic.send_rate_limited(token, limit=30)
    assert get_verdict().detail.startswith("Limit saved as 60, but Nodaro enforces 30.")
    assert get_verdict().failure.remedy.raise_to is None


def test_verdict_state_changes_with_kind_not_count(
    create_local_token, traffic, get_verdict, frozen_clock
):
    token, last_time = create_local_token(), times.format_time(timezone.now())
    traffic.send_rate_limited(token)
    ongoing_state = get_verdict().state
    traffic.send_rate_limited(token)
    assert get_verdict().state == ongoing_state

    frozen_clock.shift(120)
    assert get_verdict().state != ongoing_state
    assert (get_verdict().kind, get_verdict().tone) == (VerdictKind.IDLE, "info")

    traffic.send_requests(token)
    assert (get_verdict().kind, get_verdict().tone) == (VerdictKind.RECOVERED, "good")
    assert f"No 429s seen since {last_time}." in get_verdict().detail


def test_overview_counts_agree_when_429_arrives_between_queries(create_local_token, traffic):
    token = create_local_token()
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    pending_tokens = [token]

    def send_429_after_first_sum(execute, sql, *arguments):
        result = execute(sql, *arguments)
        if "SUM(" in sql and pending_tokens:
            traffic.send_rate_limited(pending_tokens.pop())
            traffic.flush_and_ingest()
        return result

    with connection.execute_wrapper(send_429_after_first_sum):
        overview = read_overview()
    assert not pending_tokens
    assert overview.budgets[0].gauge.rate_limited_past_hour == overview.failures[0].group.count


@pytest.mark.parametrize(
    ("status", "cause", "expected"),
    [
        (429, FailureCause.ROUTE_LIMIT, "checkout was rate limited 2 times since"),
        (401, FailureCause.INVALID_TOKEN, "checkout was rejected 2 times since"),
        (502, FailureCause.GATEWAY_FAILURE, "2 requests from checkout failed since"),
        (503, FailureCause.LIMITER_DOWN, "2 requests from checkout failed since"),
    ],
)
def test_headline_describes_only_429s_as_rate_limited(
    create_local_token, traffic, get_verdict, status, cause, expected
):
    traffic.send_requests(token := create_local_token())
    traffic.send_requests(token, times=2, status=status, cause=cause)
    verdict = get_verdict()
    assert verdict.headline.startswith(f"{get_limit_definition(cause).name}: {expected}")
    assert ("rate limited" in f"{verdict.headline} {verdict.detail}") == (status == 429)
