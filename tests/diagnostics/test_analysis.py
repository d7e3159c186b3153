from datetime import timedelta

import pytest
import requests
from django.utils import timezone

from dashboard.diagnostics import analysis
from dashboard.diagnostics.advice import list_finding_advice
from dashboard.diagnostics.analysis import analyze_recent_requests, prune_findings
from dashboard.diagnostics.models import Finding, FindingKind

pytestmark = [pytest.mark.usefixtures("frozen_clock"), pytest.mark.postgresql]

POLL_FIELDS = {"method": "GET", "route": "/v1/jobs/:id", "status": 200, "path": "j1"}


@pytest.fixture
def send_polls(traffic, frozen_clock):
    def send_and_analyze(token, *, times=10, interval_seconds=1, **fields):
        for _ in range(times):
            traffic.send_requests(token, **POLL_FIELDS | fields)
            frozen_clock.shift(interval_seconds)
        traffic.flush_and_ingest()
        analyze_recent_requests()

    return send_and_analyze


def test_analysis_detects_retry_loop_through_gateway(add_token, gateway, frozen_clock):
    token = add_token("checkout", rate_limit=1)
    url = f"{gateway.url}/v1/api/workflows"
    for delay in [0.01, *[1] * 12]:
        requests.get(url, headers=token.remote.headers, timeout=30)
        frozen_clock.shift(delay)
    frozen_clock.shift(60)
    gateway.flush_records()
    analyze_recent_requests()

    (advice,) = list_finding_advice(tokens=[token])
    assert advice.finding.kind == FindingKind.EARLY_RETRIES
    assert advice.evidence.startswith("11 retries at ")
    assert advice.evidence.endswith("about 1.0 s after a 429 whose Retry-After was about 55 s.")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": 404}, "each about 1.0 s after a 404."),
        ({"status": 200}, "about 1.0 s apart for the same run."),
    ],
)
def test_evidence_includes_median_interval(create_local_token, send_polls, fields, expected):
    send_polls(create_local_token(), **fields)
    assert list_finding_advice()[0].evidence.endswith(expected)


def test_recurring_issue_updates_one_finding_that_outlives_lookback(
    create_local_token, send_polls, frozen_clock
):
    token, started_at = create_local_token(), timezone.now()
    send_polls(token)
    send_polls(token)
    frozen_clock.shift(analysis.LOOKBACK_PERIOD - timedelta(seconds=12))
    analyze_recent_requests()

    finding = Finding.objects.get()
    assert (finding.started_at, finding.requests, finding.is_ongoing) == (started_at, 20, False)
    frozen_clock.shift(timedelta(hours=2))
    assert list_finding_advice() == []
    assert len(list_finding_advice(since=started_at, until=started_at + timedelta(minutes=1))) == 1


def test_analysis_separates_callers_of_one_token(
    create_local_token, traffic, send_polls, frozen_clock
):
    token = create_local_token()
    for index in range(30):
        traffic.send_requests(token, **POLL_FIELDS, address=f"10.0.0.{index % 3}")
        frozen_clock.shift(1)
    send_polls(token, times=0)
    assert list_finding_advice() == []


def test_analysis_caps_unattributed_findings_without_hiding_attributed_ones(
    create_local_token, traffic, send_polls
):
    token = create_local_token()
    traffic.send_requests(token, **POLL_FIELDS, times=10)
    for index in range(analysis.MAX_REQUESTS_PER_TOKEN // 50 + 1):
        traffic.send_requests(**POLL_FIELDS | {"status": 404}, client=f"scanner-{index}", times=50)
    send_polls(None)

    assert Finding.objects.filter(token=None).count() == analysis.MAX_FINDINGS_PER_TOKEN
    assert token in [advice.finding.token for advice in list_finding_advice()]
    assert len(list_finding_advice(tokens=[token])) == 1


def test_prune_findings_deletes_expired_findings(create_local_token, send_polls, frozen_clock):
    token = create_local_token()
    send_polls(token, client="old")
    frozen_clock.shift(timedelta(days=91))
    send_polls(token, client="new")
    prune_findings()
    assert Finding.objects.get().client == "new"
