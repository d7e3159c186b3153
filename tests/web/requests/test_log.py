"""The request log's page and its CSV."""

import csv
import html
import io
import re
import time
from datetime import UTC, timedelta

import pytest
import requests
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.core.errors import StoredMessageError
from dashboard.rotation.audit_actions import RotationAction
from dashboard.tokens.audit_actions import TokenAction, record_token_action
from dashboard.tokens.models import Credential
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries import search, timeline

SECRET = "ndr_" + "5c61" * 16


def get_listed_requests(response):
    return [row.request for row in response.context["rows"]]


def export_csv_rows(client, /, **filters):
    text = client.get("/requests/export/", filters).getvalue().decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))


def fetch_expanded_log(client):
    """Return the log's HTML followed by the details of every row."""
    page = client.get("/requests/").text
    links = re.findall(r'hx-get="(/requests/details/[^"]+)"', page)
    return page + "".join(client.get(html.unescape(link)).text for link in links)


def extract_link(response, attribute):
    return html.unescape(
        re.search(rf'{attribute}="(/requests/(?!details)[^"]+)"', response.text)[1]
    )


@pytest.fixture
def mixed_traffic(traffic, checkout, create_local_token):
    traffic.send_requests(checkout, times=3)
    traffic.send_rate_limited(checkout, times=2, address="2001:db8::1")
    nightly = create_local_token("nightly")
    Credential.objects.create(token=nightly, fingerprint=traffic.build_record(nightly).credential)
    traffic.send_requests(nightly, method="GET", route="/v1/jobs/:id", status=500, client="cron")
    for trigger in ("a41f00", "a41f00", "a41f00", "b00000"):
        traffic.send_requests(
            route="/v1/webhooks/:token", status=429, cause="webhook", path=trigger
        )
    traffic.send_requests(route="/v1/me", status=None)
    traffic.flush_and_ingest()


@pytest.mark.postgresql
@pytest.mark.usefixtures("mixed_traffic")
def test_list_chart_and_csv_agree_for_each_filter(client_as_support, checkout):
    for filters, count in [
        ({}, 11),
        ({"token": checkout.pk}, 5),
        ({"token": "none"}, 5),
        ({"cause": "webhook"}, 4),
        ({"cause": "webhook", "subject": "a41f00"}, 3),
        ({"cause": "token_budget", "subject": "a41f00"}, 2),
        ({"cause": "any"}, 6),
        ({"status": " ４２９ "}, 6),
        ({"status": "5XX"}, 1),
        ({"status": "3xx"}, 0),
        ({"status": "none"}, 1),
        ({"route": "/v1/jobs/:id"}, 1),
        ({"route": "GET https://nodaro.example.com/v1/jobs/42/?x=1"}, 1),
        ({"address": "2001:DB8:0::1"}, 2),
        ({"client": "cron", "since": "7d"}, 1),
        ({"token": checkout.pk, "status": "429", "client": "n8n"}, 2),
        ({"since": "1 minute ago"}, 11),
        ({"until": "1 minute ago"}, 0),
    ]:
        page = client_as_support.get("/requests/", filters, follow=True)
        actual_counts = len(get_listed_requests(page)), page.context["chart"].request_count
        assert (*actual_counts, len(export_csv_rows(client_as_support, **filters))) == (
            count,
        ) * 3, filters


def test_token_filter_covers_lineage_and_chart_marks_changes(
    client_as_support, traffic, checkout, create_local_token, clock, actor
):
    successor, other = (
        create_local_token("checkout", predecessor=checkout),
        create_local_token("other"),
    )
    for token in (checkout, successor, other):
        traffic.send_requests(token)
        new_limit = 31 + token.pk - checkout.pk
        record_token_action(token, actor=actor, action=TokenAction.LIMIT, old=30, new=new_limit)
    record_token_action(checkout, actor=actor, action=RotationAction.START)
    failure = StoredMessageError(text="Rejected")
    record_token_action(
        checkout, actor=actor, action=TokenAction.LIMIT, old=1, new=2, failure=failure
    )
    traffic.flush_and_ingest()
    last_heartbeat_at = timezone.now()
    clock.shift(600)

    page = client_as_support.get("/requests/", {"token": successor.pk, "since": "1h"})

    chart = page.context["chart"].build_chart()
    assert {row.token_id for row in get_listed_requests(page)} == {checkout.pk, successor.pk}
    labels = {marker.label for marker in chart.markers}
    assert labels == {"Limit 30 → 31", "Limit 30 → 32", "Started rotation"}
    unfiltered = client_as_support.get("/requests/").context["chart"].build_chart()
    assert "other: Limit 30 → 33" in {marker.label for marker in unfiltered.markers}
    assert (last_heartbeat_at, timezone.now()) in chart.gaps
    assert chart.series[0].values[-11:] == [2, *[None] * 10]


@pytest.mark.usefixtures("mixed_traffic")
def test_chart_reports_ignored_filters(client_as_support, checkout, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_RAW_ROWS", 2)

    page = client_as_support.get("/requests/", {"token": checkout.pk, "status": "202"})

    assert "ignore these filters: Status." in page.text
    assert (len(get_listed_requests(page)), page.context["chart"].request_count) == (3, 5)
    for filters in ({"status": "429"}, {"cause": "any"}):
        page = client_as_support.get("/requests/", filters)
        assert (page.context["chart"].request_count, page.context["ignored_filter_labels"]) == (
            6,
            [],
        )


def test_chart_reports_rollup_overflow(client_as_support, traffic):
    for number in range(60):
        traffic.send_requests(client=f"client-{number}")
    traffic.flush_and_ingest()

    page = client_as_support.get("/requests/", {"client": "client-59", "since": "7d"})

    assert len(get_listed_requests(page)) == 1
    assert "the chart may miss some requests" in page.text


def test_pagination_is_stable_while_new_requests_arrive(
    client_as_support, traffic, checkout, clock
):
    traffic.send_requests(checkout, times=70)
    traffic.flush_and_ingest()
    first = client_as_support.get("/requests/", {"status": "202"})
    assert " new" not in client_as_support.get(extract_link(first, "data-poll")).text

    traffic.send_requests(checkout, times=2)
    clock.shift(1)
    traffic.send_requests(checkout)
    traffic.send_rate_limited(checkout)
    traffic.flush_and_ingest()

    second = client_as_support.get(extract_link(first, "hx-get"))
    assert len({row.pk for row in get_listed_requests(first) + get_listed_requests(second)}) == 70
    assert (len(get_listed_requests(second)), second.context["older_query"]) == (20, None)
    assert "3 new" in client_as_support.get(extract_link(first, "data-poll")).text
    traffic.send_requests(checkout, times=100)
    traffic.flush_and_ingest()
    assert "99+ new" in client_as_support.get(extract_link(first, "data-poll")).text


def test_combined_filters_scan_bounded_range_and_offer_older(
    client_as_support, traffic, checkout, clock, monkeypatch
):
    monkeypatch.setattr(search, "MAX_SCANNED_ROWS", 4)
    traffic.send_requests(checkout, status=500)
    for _ in range(6):
        clock.shift(1)
        traffic.send_requests(checkout)
        traffic.send_requests(status=500)
    traffic.flush_and_ingest()

    page = client_as_support.get("/requests/", {"token": checkout.pk, "status": "500"})

    assert get_listed_requests(page) == []
    assert "Search older" in page.text
    assert "No requests match" not in page.text
    assert len(get_listed_requests(client_as_support.get(extract_link(page, "hx-get")))) == 1


@pytest.mark.parametrize("zone", ["Asia/Seoul", "America/Sao_Paulo", "Asia/Kathmandu"])
def test_total_chart_list_and_csv_agree_in_any_zone(client_as_support, traffic, checkout, zone):
    client_as_support.cookies["tokendeck_zone"] = zone
    with timezone.override(zone):
        midnight = timezone.localtime().replace(hour=0, minute=0) - timedelta(days=1)
    for seconds in (-1, 0, 86399, 86400):
        traffic.send_rate_limited(checkout, sent_at=midnight.timestamp() + seconds)
    traffic.flush_and_ingest()
    day = {"since": "yesterday", "until": "today"}

    page, rows = (
        client_as_support.get("/requests/", day, follow=True),
        export_csv_rows(client_as_support, **day),
    )

    chart = page.context["chart"]
    assert chart.rate_limited_count == len(get_listed_requests(page)) == len(rows) == 2
    assert (chart.build_chart().x[0], chart.build_chart().series[1].values[0]) == (midnight, 1)
    assert f">{midnight:%Y-%m-%d} 00:00:00 " in page.text
    assert rows[1]["time"] == midnight.isoformat(timespec="milliseconds")
    assert f"since={midnight.astimezone(UTC):%Y-%m-%dT%H%%3A%M}%3A00Z" in extract_link(page, "href")


def test_link_time_is_displayed_in_viewer_zone_and_round_trips(client_as_support):
    client_as_support.cookies["tokendeck_zone"] = "America/Sao_Paulo"
    displayed_time = "2026-03-09 11:02:00 UTC\N{MINUS SIGN}03"

    assert (
        f'value="{displayed_time}"'
        in client_as_support.get("/requests/?since=2026-03-09T14:02:00Z").text
    )
    # A bare + in a link arrives as a space.
    for since in (displayed_time, "2026-03-09 11:02", "2026-03-09T14:02:00 00:00"):
        response = client_as_support.get("/requests/", {"since": since})
        assert response["Location"] == "/requests/?since=2026-03-09T14%3A02%3A00Z"


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"token": "999"}, "no such token"),
        ({"status": "teapot"}, "Enter a status"),
        ({"address": "10.0.4"}, "Enter one IP address"),
        ({"route": "run"}, "Enter a path"),
        ({"client": "a\0b"}, "Null characters"),
        ({"cause": "webhook", "subject": "a\0b"}, "Null characters"),
        ({"client": "x" * 201}, "at most 200"),
        ({"since": "03/04/2026"}, "2026-03-04 or 2026-04-03"),
        ({"since": "1h", "until": "2h"}, "must come after"),
    ],
)
def test_invalid_filter_shows_error_and_no_rows(client_as_support, filters, message):
    for path in ("/requests/", "/requests/export/"):
        page = client_as_support.get(path, filters)
        assert (page.status_code, "lines" in page.context) == (400, False)
        assert message in page.text


def test_names_are_escaped_in_page_and_csv(client_as_support, traffic, create_local_token):
    names = ["결제 서버", "Integração, “São João”", "<script>x</script>"]
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\rx"]
    for name in names + formulas:
        traffic.send_requests(create_local_token(name), client=name)
    traffic.flush_and_ingest()

    rows = export_csv_rows(client_as_support)[::-1]

    expected = names + [f"'{formula}" for formula in formulas]
    assert [row["token"] for row in rows] == [row["client"] for row in rows] == expected
    assert "<script>x" not in fetch_expanded_log(client_as_support)


def test_page_and_csv_omit_secrets_sent_in_requests(client_as_support, token, gateway):
    secret = token.remote.secret
    for bearer in (secret, SECRET):
        for path in ("/v1/api/workflows", f"/v1/webhooks/{secret}", f"/v1/{secret}"):
            headers = {"Authorization": f"Bearer {bearer}", "X-Nodaro-Client": f"bot {secret}"}
            requests.get(f"{gateway.url}{path}?key={secret}", headers=headers, data=secret)
    gateway.flush_records()

    output = fetch_expanded_log(client_as_support) + str(rows := export_csv_rows(client_as_support))

    assert len(rows) == 6
    assert secret[8:24] not in output
    assert SECRET[8:24] not in output


def test_secret_in_filter_is_redacted(client_as_support):
    page = client_as_support.get(
        "/requests/", {"client": SECRET, "route": "/v1/webhooks/hush-hush"}
    )

    content = page.text.partition("<main")[2]
    assert SECRET not in content
    assert "hush" not in content


def test_row_shows_remedy_queue_time_and_unknown_outcome(
    client_as_support, traffic, checkout, clock
):
    traffic.send_rate_limited(checkout, retry_after=41)
    traffic.send_requests(checkout, waited_ms=12_000)
    traffic.open_request(checkout)
    traffic.flush_and_ingest()

    page = fetch_expanded_log(client_as_support)
    clock.shift(60)

    for text in ("429s, raise it", "30/min", "Retry-After", "12 s queued", "not responded yet"):
        assert text in page
    assert "Outcome unknown" in client_as_support.get("/requests/").text


def test_row_details_load_on_demand_and_keep_filter(client_as_support, traffic, checkout):
    traffic.send_rate_limited(checkout)
    traffic.flush_and_ingest()
    page = client_as_support.get("/requests/", {"status": "429"}).text
    details_url = html.unescape(re.search(r'hx-get="(/requests/details/[^"]+)"', page)[1])

    assert "What to do" not in page
    assert (
        'href="?status=429&amp;client=n8n">Only this client'
        in client_as_support.get(details_url).text
    )
    RequestLog.objects.all().delete()
    assert "no longer in the log" in client_as_support.get(details_url).text


@pytest.mark.parametrize("fragment", ["details", "older", "new"])
def test_fragment_rejects_invalid_query(client_as_support, fragment):
    for query in ({"status": "teapot"}, {"id": "9" * 30}, {"at": "soon"}):
        assert client_as_support.get(f"/requests/{fragment}/", query).status_code == 400


def test_webhook_row_shows_trigger_name(client_as_support, traffic):
    traffic.send_requests(route="/v1/webhooks/:token", path="a41f00")
    traffic.send_requests(method="GET", route="/v1/jobs/:id", path="b00000")
    traffic.flush_and_ingest()

    names = re.findall(r'log-token"><[^>]+>([^<]+)', client_as_support.get("/requests/").text)

    assert sorted(names) == ["Trigger #a41f", "Unattributed"]


def test_remedy_omits_ineffective_limit_increase(client_as_support, traffic, create_local_token):
    raised = create_local_token("raised")
    traffic.send_rate_limited(raised)
    traffic.send_rate_limited(create_local_token("highest", rate_limit=120))
    traffic.flush_and_ingest()
    raised.limit_changes.create(old=30, new=60)

    remedies = [row.remedy for row in client_as_support.get("/requests/").context["rows"]]

    assert sorted(text.partition(".")[0] for text in remedies) == [
        "Already at the maximum limit",
        "Limit raised to 60",
    ]


def test_advanced_filters_are_collapsed_until_used(client_as_support):
    def is_open(**filters):
        return '"disclosure" open' in client_as_support.get("/requests/", filters).text

    assert not any([is_open(), is_open(cause="any"), is_open(since="1h")])
    assert all([is_open(client="1h"), is_open(status="teapot"), is_open(since="1h", until="1d")])


def test_empty_log_shows_setup_hint_and_no_timeline(client_as_support):
    page = client_as_support.get("/requests/").text

    assert "Point a client at the gateway" in page
    assert "Timeline" not in page


def test_log_query_count_is_constant(client_as_support, traffic, checkout):
    counts = []
    for request_count in (1, 100):
        for age in range(request_count):
            traffic.send_rate_limited(checkout, sent_at=time.time() - 60 * age)
        traffic.flush_and_ingest()
        with CaptureQueriesContext(connection) as queries:
            client_as_support.get("/requests/")
        counts.append(len(queries))

    assert counts[0] == counts[1] <= 20
