"""The gauge and Retry-After, for responses whose effect on the budget is not obvious."""

import json
from operator import methodcaller

import pytest
import requests
from django.db.models import Max

from dashboard.tokens.models import LimitChange, Token
from dashboard.traffic.models import StoredAttempt, UsageRollup
from dashboard.traffic.queries.gauges import get_gauges

pytestmark = pytest.mark.usefixtures("frozen_clock")

SECRET = "ndr_" + "5c61" * 16
ACCEPTED = (202, "")
VALIDATION_ERROR = (400, "validation_error")
NOT_FOUND = (404, "not_found")


@pytest.fixture
def checkout(create_local_token):
    return create_local_token(prefix=f"{SECRET[:8]}...", rate_limit=5)


@pytest.fixture
def send_runs(nodaro, checkout, gateway):
    """Return a function that sends runs, to which the upstream responds with `status`."""
    url = f"{gateway.url}/v1/api/run"

    def send_requests(status, code, *, count=1, message=""):
        body = {"error": {"code": code, "message": message}} if code else {}
        nodaro.script = methodcaller("respond", status, json.dumps(body).encode())
        headers = {"Authorization": f"Bearer {SECRET}"}
        with requests.Session() as session:
            return [session.post(url, headers=headers) for _ in range(count)][-1]

    return send_requests


def send_rate_limited_run(send_runs, limit):
    """Return the response's Retry-After."""
    response = send_runs(429, "rate_limited", message=f"Max {limit} per minute.")
    return int(response.headers["Retry-After"])


def read_gauge(gateway):
    gateway.flush_records()
    [gauge] = get_gauges(list(Token.objects.all())).values()
    return gauge


def read_peak():
    return UsageRollup.objects.aggregate(peak=Max("peak"))["peak"]


def test_workspace_mismatch_does_not_spend_budget(send_runs, gateway):
    send_runs(*ACCEPTED)
    send_runs(400, "token_workspace_mismatch", count=10)

    assert read_gauge(gateway).used == 1


@pytest.mark.parametrize(
    ("responses", "assumed_count"),
    [
        ([ACCEPTED, *[VALIDATION_ERROR] * 4], 1),
        ([ACCEPTED, *[VALIDATION_ERROR] * 9], 1),
        ([ACCEPTED, *[NOT_FOUND] * 9, *[ACCEPTED] * 4], 5),
        ([ACCEPTED, *[NOT_FOUND] * 2, *[VALIDATION_ERROR] * 2], 3),
    ],
)
def test_429_resolves_ambiguous_responses(
    frozen_clock, send_runs, gateway, responses, assumed_count
):
    for response in responses:
        send_runs(*response)
        frozen_clock.shift(1)
    assert read_gauge(gateway).used == assumed_count

    assert send_rate_limited_run(send_runs, 5) == 61 - len(responses)
    frozen_clock.shift(1)
    gauge = read_gauge(gateway)
    assert (gauge.used, gauge.bypassed, gauge.resets_in_seconds) == (5, False, 59 - len(responses))
    assert read_peak() == 5


def test_counted_validation_error_opens_window(frozen_clock, send_runs, gateway):
    send_runs(*VALIDATION_ERROR, count=4)
    frozen_clock.shift(20)
    send_runs(*ACCEPTED)

    assert send_rate_limited_run(send_runs, 5) == 41
    assert read_gauge(gateway).resets_in_seconds == 40


def test_flood_of_ambiguous_responses_stores_bounded_attempts(send_runs, gateway):
    send_runs(*VALIDATION_ERROR, count=130)
    gateway.flush_records()

    assert StoredAttempt.objects.count() == 120


@pytest.mark.parametrize("is_change_synced", [True, False])
def test_lowered_limit_keeps_retry_after_and_peak(
    frozen_clock, checkout, send_runs, gateway, is_change_synced
):
    Token.objects.update(rate_limit=120)
    send_runs(*ACCEPTED, count=40)
    frozen_clock.shift(13)
    send_runs(*ACCEPTED, count=10)
    if is_change_synced:
        LimitChange.objects.create(token=checkout, old=120, new=10)
        Token.objects.update(rate_limit=10)
    frozen_clock.shift(3)
    gateway.reload_config()

    assert send_rate_limited_run(send_runs, 10) == 44 + 1  # One second is the margin.
    gauge = read_gauge(gateway)
    assert (gauge.resets_in_seconds, gauge.bypassed, read_peak()) == (44, False, 50)
