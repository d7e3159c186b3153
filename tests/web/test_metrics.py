from pathlib import Path

import pytest
import requests
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.openmetrics.parser import text_string_to_metric_families as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from dashboard.invites.jobs import sync_invites
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.models import Token
from dashboard.traffic.ingest.run_sync import sync_runs

pytestmark = pytest.mark.usefixtures("frozen_clock")

METRICS_KEY = "a-key-for-prometheus"
AUTH_HEADERS = {"Authorization": f"Bearer {METRICS_KEY}"}


@pytest.fixture
def scrape_metrics(client, settings, database):
    """Return a function that maps family metric's short name and first label to its value."""
    settings.METRICS_KEY = METRICS_KEY

    def scrape_values():
        families = text_string_to_metric_families(client.get("/metrics", headers=AUTH_HEADERS).text)
        return {
            " ".join([name.removeprefix("tokendeck_"), *list(labels.values())[:1]]): value
            for family in families
            for name, labels, value, *_ in family.samples
        }

    return scrape_values


def test_metrics_return_404_without_configured_key(client, database):
    assert client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404


@pytest.mark.parametrize(
    "header",
    ["", METRICS_KEY, f"Basic {METRICS_KEY}", f"Bearer {METRICS_KEY}x", "Bearer é", "Bearer"],
)
def test_metrics_reject_invalid_key_despite_session(scrape_metrics, client_as_admin, header):
    response = client_as_admin.get("/metrics", headers={"Authorization": header})
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")
    assert "tokendeck_" not in response.text


def test_metrics_accept_any_host_and_set_no_cookie(scrape_metrics, site):
    headers = {"Authorization": f"bearer {METRICS_KEY}", "Host": "10.0.0.7:8000"}
    response = requests.get(f"{site.url}/metrics", headers=headers, timeout=30)
    assert 'tokendeck_connection{state="none"} 1.0' in response.text
    assert not response.cookies


def test_metrics_omit_unobserved_values(scrape_metrics, token, traffic):
    traffic.flush_and_ingest()
    values = scrape_metrics()

    assert (values["token_limit checkout"], values["token_observed checkout"]) == (30, 0)
    assert [
        name for name in values if any(part in name for part in ("_budget_", "refus", "minute"))
    ] == []


@pytest.mark.postgresql
def test_metrics_report_usage_and_429s_by_limit(scrape_metrics, token, traffic, frozen_clock):
    traffic.send_requests(token, times=30)
    traffic.send_rate_limited(token, times=4)
    traffic.send_requests(
        token, route="/v1/video-overlay", status=429, cause=FailureCause.ROUTE_LIMIT, times=2
    )
    traffic.send_requests(status=401, cause=FailureCause.INVALID_TOKEN, counted=False)
    traffic.flush_and_ingest()
    values = scrape_metrics()

    assert values["token_budget_used checkout"] == 30
    assert values["refusals_past_hour token_budget"] == 4
    assert values["refusals_past_hour video_overlay"] == 2
    assert values["refusals_past_hour webhook"] == 0
    assert values["failures_past_hour dead_token"] == 1
    # No gateway was running in the last complete minute.
    assert not [name for name in values if "last_minute" in name]

    frozen_clock.shift(70)
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    values = scrape_metrics()

    assert values["token_requests_last_minute checkout"] == 36
    assert values["token_accepted_last_minute checkout"] == 30
    assert values["token_refused_last_minute checkout"] == 4
    assert values["refusals_last_minute token_budget"] == 4


def test_metrics_omit_gateway_values_when_not_reporting(
    scrape_metrics, token, traffic, frozen_clock
):
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    reported_at = scrape_metrics()["source_timestamp_seconds gateway"]
    frozen_clock.shift(30)
    values = scrape_metrics()

    assert (values["gateways"], values["source_timestamp_seconds gateway"]) == (0, reported_at)
    assert [name for name in values if "_budget_" in name or "refus" in name] == []


def test_series_and_query_counts_are_independent_of_caller_count(scrape_metrics, token, traffic):
    def scrape_after_traffic(indexes):
        for index in indexes:
            unknown_caller = {
                "prefix": f"ndr_{index:04x}",
                "client": f"c{index}",
                "address": f"10.1.0.{index}",
            }
            traffic.send_requests(
                token, route="/v1/webhooks/:token", path=f"{index}", status=429, cause="webhook"
            )
            traffic.send_requests(
                **unknown_caller, status=401, cause=FailureCause.INVALID_TOKEN, counted=False
            )
        traffic.flush_and_ingest()
        with CaptureQueriesContext(connection) as queries:
            return set(scrape_metrics()), len(queries)

    assert scrape_after_traffic(range(1)) == scrape_after_traffic(range(200))


def test_token_name_label_is_escaped_in_both_formats(scrape_metrics, client, token):
    name = '체크"} 1\ntokendeck_gateways 99\\n #'
    Token.objects.update(name=name)
    accept = {"Accept": "application/openmetrics-text;version=1.0.0"}
    families = openmetrics(client.get("/metrics", headers=AUTH_HEADERS | accept).text)

    assert (scrape_metrics()[f"token_limit {name}"], scrape_metrics()["gateways"]) == (30, 0)
    assert name in [sample.labels.get("token") for family in families for sample in family.samples]


def test_metrics_are_documented_gauges_without_secrets(
    scrape_metrics, client, connected, token, gateway, frozen_clock
):
    connected.add_organization("Acme")
    webhook = connected.add_webhook()
    for delay_seconds in (0, 61):
        frozen_clock.shift(delay_seconds)
        for path in ("/v1/api/workflows", webhook.path):
            requests.get(gateway.url + path, headers=token.remote.headers, timeout=30)
    sync_invites()
    sync_runs()
    gateway.flush_records()
    text = client.get("/metrics", headers=AUTH_HEADERS).text
    families = list(text_string_to_metric_families(text))
    documentation = (Path(__file__).parents[2] / "docs/metrics.md").read_text()

    assert scrape_metrics()["invites_left Acme"] == 500
    assert {family.type for family in families} == {"gauge"}
    assert [family.name for family in families if f"`{family.name}`" not in documentation] == []
    for secret in ("ndr_", webhook.secret, METRICS_KEY, connected.email):
        assert secret not in text


def test_health_metrics_omit_latency_and_runs_without_source(
    scrape_metrics, token, traffic, frozen_clock
):
    traffic.complete_request(traffic.build_record(token), duration_ms=100)
    traffic.flush_and_ingest()
    values = scrape_metrics()

    assert (values["health ok"], values["health unknown"]) == (1, 0)
    assert values["token_latency_p95_seconds checkout"] == pytest.approx(0.1, rel=0.15)
    assert [name for name in values if "_runs_" in name] == []
    assert not {"failures_past_hour run_failed", "failures_past_hour high_latency"} & values.keys()

    frozen_clock.shift(30)
    values = scrape_metrics()

    assert (values["health ok"], values["health unknown"]) == (0, 1)
    assert [name for name in values if "token_latency" in name or "outcomes" in name] == []


def test_limiter_503_is_counted_as_failure_not_429(scrape_metrics, token, traffic, frozen_clock):
    traffic.send_requests(token)
    traffic.send_requests(
        token,
        times=2,
        route="/v1/video-overlay",
        status=503,
        cause=FailureCause.LIMITER_DOWN,
        counted=False,
    )
    traffic.flush_and_ingest()
    frozen_clock.shift(70)
    traffic.flush_and_ingest()
    values = scrape_metrics()

    assert values["failures_past_hour limiter_down"] == 2
    assert values["failures_last_minute limiter_down"] == 2
    assert values["token_refused_last_minute checkout"] == 0
    assert {count for name, count in values.items() if "refus" in name} == {0}
