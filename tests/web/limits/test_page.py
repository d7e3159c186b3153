import re
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.diagnostics.analysis import analyze_recent_requests
from dashboard.nodaro.limits import LIMITS, PUBLISHED_LIMITS, FailureCause
from dashboard.nodaro.size_limits import SIZE_LIMITS
from dashboard.status.buckets import MAX_METERED_LIMITS, MAX_REQUESTS_PER_ROUTE
from dashboard.tokens.models import Token
from dashboard.traffic.ingest import rollups
from dashboard.traffic.models import RouteRollup
from dashboard.traffic.models.rollups import OVERFLOW_KEY

pytestmark = pytest.mark.usefixtures("frozen_clock")

WEBHOOK = {"route": "/v1/webhooks/:token"}
RATE_LIMITED = {"status": 429, "cause": FailureCause.WEBHOOK}
EXPORT = {"route": "/v1/freecut-export", "status": 200, "header_limit": 10}


@pytest.mark.parametrize("has_gateway", [False, True])
def test_page_without_traffic_lists_all_limits_as_unobserved(
    token, traffic, read_limits_page, has_gateway
):
    if has_gateway:
        traffic.flush_and_ingest()
    page = read_limits_page()

    assert page["verdict"].startswith("Errors and 429s are not observed.")
    assert all(route in page["reference"] for limit in LIMITS for _, route in limit.routes)
    for limit in PUBLISHED_LIMITS:
        assert f"{limit.size} {limit.scope}" in page[limit.key]
        assert page[limit.key].endswith("Not observed")
    assert not re.search(r"\b0\b|None seen|None found", " ".join(page.values()))
    assert all(route in page["sizes"] for size in SIZE_LIMITS for route in size.routes)
    assert "Rows per page GET /v1/characters 500 100" in page["sizes"]


def test_rare_limit_is_collapsed_until_429(token, traffic, client_as_support):
    def list_visible_keys():
        return re.findall(
            r'id="limit-(\w+)"', client_as_support.get("/limits/").text.split("more-lim")[0]
        )

    assert list_visible_keys() == ["token_budget", "webhook", "invite_cap"]
    traffic.send_requests(
        token, route="/v1/freecut-export", status=429, cause=FailureCause.ROUTE_LIMIT
    )
    traffic.flush_and_ingest()
    assert list_visible_keys() == ["freecut_export", "token_budget", "webhook", "invite_cap"]


def test_clear_diagnosis_includes_coverage(add_token, token, traffic, read_limits_page):
    add_token("nightly")
    traffic.send_requests(token, times=3)
    traffic.flush_and_ingest()
    page = read_limits_page()

    assert page["verdict"].startswith("No requests are being rate limited at the gateway.")
    assert "visible for 1 of 2 tokens" in page["verdict"]
    assert "checkout 3 / 30" in page["token_budget"]
    assert "Not observed for 1 of 2 tokens" in page["token_budget"]


def test_stopped_gateway_hides_usage_and_clear_diagnosis(
    token, traffic, read_limits_page, frozen_clock
):
    traffic.send_requests(token)
    traffic.send_requests(**WEBHOOK, path="a41f00")
    traffic.flush_and_ingest()
    frozen_clock.shift(20)
    page = read_limits_page()

    assert page["verdict"].startswith("Errors and 429s are not being observed right now.")
    assert not re.search(r"\d / \d|None seen", page["limits"])


def test_each_trigger_has_separate_window(
    connected, send_through_gateway, read_limits_page, client_as_support, frozen_clock
):
    first, second = connected.add_webhook(), connected.add_webhook()
    send_through_gateway("POST", first.path, times=4, headers={}, json={})
    frozen_clock.shift(45)
    send_through_gateway("POST", second.path, times=7, headers={}, json={})
    assert send_through_gateway("POST", "/v1/webhooks/mistyped", headers={}, json={}) == [404]

    def list_meters():
        return sorted(
            re.findall(
                r"Trigger #\w{4} (\d+) / 10 resets in \D*(\d+)", read_limits_page()["webhook"]
            )
        )

    assert list_meters() == [("4", "15"), ("7", "60")]
    assert first.secret not in client_as_support.get("/limits/").text
    frozen_clock.shift(20)
    send_through_gateway("GET", "/v1/me")
    assert list_meters() == [("7", "40")]


def test_tokens_share_account_quota_but_not_token_quota(
    add_token, send_through_gateway, read_limits_page
):
    nightly = add_token("nightly").remote.headers
    for path in ("/v1/video-overlay", "/v1/freecut-export"):
        send_through_gateway("POST", path, times=2)
        send_through_gateway("POST", path, times=3, headers=nightly)
    page = read_limits_page()

    assert "This account 5 / 30" in page["video_overlay"]
    assert re.search(r"checkout 2 / 10 .* nightly 3 / 10", page["freecut_export"])


def test_headers_override_gateway_count_in_any_order(
    token, traffic, read_limits_page, frozen_clock
):
    traffic.send_requests(token, **EXPORT, header_remaining=2, header_reset=20)
    frozen_clock.shift(0.1)
    traffic.send_requests(token, **EXPORT, header_remaining=3, header_reset=20)
    traffic.flush_and_ingest()
    assert (
        "checkout 8 / 10 resets in 20 s, reported by Nodaro" in read_limits_page()["freecut_export"]
    )

    frozen_clock.shift(21)
    traffic.flush_and_ingest()
    assert "No open window seen" in read_limits_page()["freecut_export"]


def test_429_overrides_gateway_count(token, traffic, read_limits_page):
    traffic.send_requests(**WEBHOOK, path="a41f00", times=2)
    traffic.send_requests(**WEBHOOK, **RATE_LIMITED, path="a41f00")
    traffic.flush_and_ingest()
    assert "Trigger #a41f 10 / 10 resets in about" in read_limits_page()["webhook"]


def test_429_burst_does_not_hide_other_trigger_usage(
    token, traffic, read_limits_page, frozen_clock
):
    traffic.send_requests(**WEBHOOK, path="a41f00", times=8)
    frozen_clock.shift(1)
    traffic.send_requests(**WEBHOOK, **RATE_LIMITED, path="b00000", times=MAX_REQUESTS_PER_ROUTE)
    frozen_clock.shift(1)
    traffic.send_requests(**WEBHOOK, path="a41f00")
    traffic.flush_and_ingest()
    assert "Trigger #a41f 9 / 10" in read_limits_page()["webhook"]


def test_truncated_trigger_list_keeps_total(token, traffic, read_limits_page):
    for index in range(14):
        traffic.send_requests(**WEBHOOK, **RATE_LIMITED, path=f"{index:04}", times=2)
    traffic.flush_and_ingest()
    row = read_limits_page()["webhook"]

    assert "4 more with equal or lower usage 28 Ongoing" in row
    assert "Others 22" in row


def test_page_suggests_no_raise_at_maximum_limit(add_token, traffic, read_limits_page):
    traffic.send_rate_limited(add_token("bulk", rate_limit=120))
    traffic.flush_and_ingest()
    page = read_limits_page()
    assert "Already at the maximum limit." in page["verdict"]
    assert "Raise" not in page["verdict"] + page["token_budget"]


def test_client_issue_shows_evidence_and_fix(
    sandbox, token, send_through_gateway, read_limits_page, frozen_clock
):
    sandbox.ledger.add_job(sandbox.user, id="j1")
    for _ in range(12):
        send_through_gateway(
            "GET", "/v1/jobs/j1", headers={**token.remote.headers, "User-Agent": "<b>eager</b>"}
        )
        frozen_clock.shift(0.5)
    analyze_recent_requests()
    issues = read_limits_page()["client-issues"]

    assert "Polls faster than every 2 s Ongoing Caller checkout · 127.0.0.1 <b>eager</b>" in issues
    assert re.search(r"12 polls at \d\d:\d\d UTC, about 0.5 s apart", issues)
    assert "Poll every 2 to 5 s." in issues


def test_links_open_filtered_request_log(token, send_through_gateway, client_as_support):
    send_through_gateway("POST", "/v1/characters/c1/train", times=4)
    send_through_gateway("GET", "/v1/jobs/j1", times=10)
    analyze_recent_requests()
    links = re.findall(r'href="([^"]+)">View requests', client_as_support.get("/limits/").text)

    logs = [client_as_support.get(unescape(link)) for link in links]

    assert [log.text.count('class="log-row"') for log in logs] == [1, 10]


def test_token_name_is_escaped(token, traffic, client_as_support):
    Token.objects.update(name='"><img src=x>')
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    assert "<img src=x>" not in client_as_support.get("/limits/").text


@pytest.mark.postgresql
def test_poll_query_count_is_independent_of_traffic(add_token, traffic, client_as_support):
    def count_poll_queries(names):
        for name in names:
            token = add_token(name)
            traffic.send_requests(token, times=30)
            traffic.send_rate_limited(token)
            traffic.send_requests(token, **WEBHOOK, **RATE_LIMITED, path=name)
            traffic.send_requests(token, **EXPORT, header_remaining=2, header_reset=20)
            traffic.send_requests(
                token, method="GET", route="/v1/jobs/:id", path="j1", status=200, times=10
            )
        traffic.flush_and_ingest()
        analyze_recent_requests()
        with CaptureQueriesContext(connection) as queries:
            assert "Polls faster" in client_as_support.get("/limits/live/").text
        return len(queries)

    assert count_poll_queries("a") == count_poll_queries("bcdef") < 50


def test_overflowed_route_keeps_meter(token, traffic, read_limits_page, monkeypatch):
    monkeypatch.setattr(rollups, "MAX_ROWS_PER_OVERFLOW_STAGE", 0)
    traffic.send_requests(token, header_remaining=7, header_reset=50, **EXPORT)
    traffic.flush_and_ingest()

    assert set(RouteRollup.objects.values_list("route", flat=True)) == {OVERFLOW_KEY}
    assert "3 / 10" in read_limits_page()["freecut_export"]


def test_each_method_has_separate_reported_meter(token, traffic, read_limits_page):
    fields = {"route": "/v1/jobs/:id/layer-edits", "status": 200, "header_reset": 20}
    traffic.send_requests(token, method="GET", header_limit=300, header_remaining=290, **fields)
    traffic.send_requests(token, method="POST", header_limit=50, header_remaining=45, **fields)
    traffic.flush_and_ingest()
    row = read_limits_page()["jobs_id_layer_edits"]
    assert re.search(r"GET · checkout 10 / 300 .* POST · checkout 5 / 50 ", row)


def test_failed_request_counts_against_user_limit(token, traffic, read_limits_page):
    traffic.send_requests(token, route="/v1/render-video", status=402, cause="out_of_credits")
    traffic.send_requests(token, route="/v1/render-video", status=200)
    traffic.flush_and_ingest()
    assert "This account 2 / 10" in read_limits_page()["render_video"]


def test_poll_query_count_is_independent_of_limited_routes(token, traffic, client_as_support):
    routes = [limit.routes[0] for limit in LIMITS if limit.is_named_by_route]

    def count_poll_queries(route_count):
        for method, route in routes[:route_count]:
            traffic.send_requests(
                token, method=method, route=route, status=429, cause=FailureCause.ROUTE_LIMIT
            )
        traffic.flush_and_ingest()
        with CaptureQueriesContext(connection) as queries:
            assert f"{route_count} limits are" in client_as_support.get("/limits/live/").text
        return len(queries)

    assert count_poll_queries(MAX_METERED_LIMITS + 1) == count_poll_queries(40)


@pytest.mark.parametrize(
    ("query", "expected_route"),
    [
        ("post MERGE-layers", "POST /v1/merge-layers"),
        ("/v1/shots/abc?x=1", "GET /v1/shots/:id"),
        ("too_many_imports", "POST /v1/media/import-recording"),
    ],
)
def test_reference_search_finds_route_path_or_code(client_as_support, query, expected_route):
    html = client_as_support.get("/limits/", {"q": query}, headers={"HX-Request": "true"}).text
    assert "Matches: 1 of" in html
    assert expected_route in html


def test_reference_search_escapes_query(token, client_as_support):
    html = client_as_support.get("/limits/", {"q": '"><img src=x>'}).text
    assert "No known limit matches." in html
    assert "<img src=x>" not in html


def test_released_template_is_filtered_with_current_one(token, traffic, client_as_support):
    for route in ("/v1/api/status/:id", "/v1/api/status/:execId", "/v1/api/result/:id"):
        traffic.send_requests(token, method="GET", route=route, status=200)
    traffic.flush_and_ingest()
    for query in ("/v1/api/status/:id", "/v1/api/status/:execId", "/v1/api/status/abc"):
        html = client_as_support.get("/requests/", {"route": query}).text
        assert html.count('class="log-row"') == 2
