import html
import re
import uuid
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from dashboard.alerts.models import Alert
from dashboard.alerts.outbox import deliver_alerts
from dashboard.diagnostics.analysis import analyze_recent_requests
from dashboard.diagnostics.models import FindingKind
from dashboard.incidents.models import Incident, Note
from dashboard.nodaro.limits import FailureCause
from dashboard.tokens.audit_actions import TokenAction, record_token_action
from dashboard.traffic.models import RecordLoss
from dashboard.tuning.recent_demand import MAX_SCANNED_ROWS

SECRET = "ndr_" + "5c61" * 16


def get_incident_path(incident=None):
    return f"/incidents/{(incident or Incident.objects.get()).pk}/"


def extract_summary(response):
    return html.unescape(re.search(r'<pre id="summary"[^>]*>(.*?)</pre>', response.text, re.S)[1])


def test_support_opens_alert_link_and_copies_summary_on_phone(
    simulation, create_local_token, webhook_destination, site, support, open_page_as, settings
):
    settings.PUBLIC_URL = site.url
    simulation.overload_token(create_local_token(), demand=70)
    deliver_alerts()
    link = webhook_destination.received[0]["message"].splitlines()[-1]

    page = open_page_as(
        support,
        link,
        viewport={"width": 360, "height": 640},
        has_touch=True,
        permissions=["clipboard-read", "clipboard-write"],
    )

    key_facts = page.locator("#key-facts")
    for expected_text in (
        "checkout: 80 requests rate limited",
        "Token budget (30/min)",
        "to about 85",
    ):
        expect(key_facts.get_by_text(expected_text)).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("link", name="Raise the limit")).to_have_count(0)
    key_facts.get_by_role("link", name="Add a note").tap()
    page.keyboard.type("Asked payments to slow down.")
    page.get_by_role("button", name="Save note").tap()
    expect(page.locator("#timeline .note")).to_have_text("Asked payments to slow down.")
    key_facts.get_by_role("button", name="Copy summary").tap()
    expect(key_facts.get_by_role("button", name="Copied")).to_be_visible()

    copied = page.evaluate("navigator.clipboard.readText()")
    for expected_text in (
        "80 requests",
        "Token budget",
        "10.0.4.7 n8n",
        "support@example.com: Asked",
    ):
        assert expected_text in copied
    page.goto(copied.splitlines()[-1])
    expect(page.get_by_text("Snapshot as of")).to_be_visible()


def test_snapshot_link_is_unaffected_by_later_events(
    simulation, traffic, create_local_token, client_as_support
):
    token = create_local_token()
    simulation.overload_token(token)
    simulation.clock.shift(20)
    traffic.send_rate_limited(token)
    traffic.flush_and_ingest()
    summary = extract_summary(client_as_support.get(get_incident_path()))

    simulation.clock.shift(5)
    client_as_support.post(get_incident_path() + "notes/", {"text": "Later"})
    simulation.overload_token(token, demand=100)
    token.limit_changes.create(old=30, new=120)
    simulation.overload_token(create_local_token(predecessor=token))
    simulation.run_minutes(6)

    assert extract_summary(client_as_support.get(summary.splitlines()[-1])) == summary
    assert "189 requests rate limited" in client_as_support.get(get_incident_path()).text


def test_detail_shows_token_changes_before_and_during_incident(
    simulation, create_local_token, client_as_admin, actor
):
    token, other = create_local_token(), create_local_token("other")
    record_token_action(
        token, actor=actor, action=TokenAction.LIMIT, old=90, new=30, reason="Tidying"
    )
    record_token_action(
        other, actor=actor, action=TokenAction.LIMIT, old=1, new=2, reason="Unrelated"
    )
    simulation.overload_token(token)
    record_token_action(
        token, actor=actor, action=TokenAction.LIMIT, old=30, new=31, reason="Trying"
    )

    response = client_as_admin.get(get_incident_path())

    before, during = response.text.split('id="timeline"')[1].split("Incident opened")
    assert ("Tidying" in before, "Trying" in during) == (True, True)
    assert "Unrelated" not in response.text
    assert "Changed limit 90 → 30" in extract_summary(response)
    assert "Changed limit 90 → 30" in Alert.objects.get().body
    assert (
        "Changed limit 30 → 31" in response.text.split('id="key-facts"')[1].split("</section>")[0]
    )
    assert f"/tokens/{token.pk}/limit/?suggest=55" in response.text


def test_log_link_filters_to_incident_failures(simulation, create_local_token, client_as_support):
    simulation.overload_token(create_local_token(), client="affected")
    incident = Incident.objects.get()
    simulation.overload_token(create_local_token("other"), client="unrelated")

    link = re.search(
        r'href="(/requests/\?[^"]+)"', client_as_support.get(get_incident_path(incident)).text
    )[1]
    log = client_as_support.get(html.unescape(link)).text

    assert re.findall(r'log-caller">.*?(affected|unrelated)', log) == ["affected"] * 24


def test_webhook_log_link_filters_to_trigger(simulation, traffic, client_as_support):
    def send_rate_limited_webhooks():
        for trigger, times in {"a41f00": 8, "b00000": 1}.items():
            route = "/v1/webhooks/:token"
            traffic.send_requests(
                route=route, path=trigger, times=times, status=429, cause="webhook"
            )

    simulation.run_minutes(2, send_rate_limited_webhooks)

    link = re.search(
        r'href="(/requests/\?[^"]+)"', client_as_support.get(get_incident_path()).text
    )[1]
    log = client_as_support.get(html.unescape(link))

    assert [line.request.path for line in log.context["rows"]] == ["a41f00"] * 16
    assert "Trigger #a41f" in log.text.split("More filters")[0]
    all_triggers_query = re.search(r'log-subject" href="([^"]+)"', log.text)[1]
    assert (
        len(client_as_support.get("/requests/" + html.unescape(all_triggers_query)).context["rows"])
        == 18
    )
    assert "Last change" not in client_as_support.get(get_incident_path()).text


def test_key_facts_show_caller_owner_and_no_changes(
    simulation, create_local_token, client_as_support
):
    simulation.overload_token(create_local_token(owner="Payments team"))

    key_facts = (
        client_as_support.get(get_incident_path())
        .text.split('id="key-facts"')[1]
        .split("</section>")[0]
    )

    assert all(
        expected_text in key_facts
        for expected_text in ("10.0.4.7 n8n", "Payments team", "None since 24 hours")
    )


def test_detail_shows_last_change_actor_and_caller_count(
    simulation, create_local_token, client_as_support, actor
):
    token = create_local_token()
    record_token_action(token, actor=actor, action=TokenAction.LIMIT, old=90, new=30)
    simulation.overload_token(token)

    body = client_as_support.get(get_incident_path()).text

    assert f"· {actor.name} ·" in body.split('id="key-facts"')[1].split("</section>")[0]
    assert ">24</a>" in body.split('id="callers"')[1].split("</section>")[0]


@pytest.mark.parametrize(
    ("status", "cause", "outcome"),
    [
        (429, FailureCause.UNKNOWN, "rate limited"),
        (401, FailureCause.INVALID_TOKEN, "failed"),
        (503, FailureCause.LIMITER_DOWN, "failed"),
        (502, FailureCause.GATEWAY_FAILURE, "failed"),
    ],
)
def test_detail_labels_only_429s_as_rate_limited(
    simulation, traffic, client_as_support, status, cause, outcome
):
    simulation.run_minutes(2, lambda: traffic.send_requests(times=5, status=status, cause=cause))

    context = client_as_support.get(get_incident_path()).context

    assert context["headline"].endswith(f"10 requests {outcome}")
    assert context["chart"].series[0].label.lower() == outcome


def test_list_shows_subject_and_thresholds(simulation, create_local_token, client_as_support):
    simulation.overload_token(create_local_token())

    body = client_as_support.get("/incidents/").text

    assert 'title="checkout"' in body
    assert "opens at 10 failures over at least 1 min, and closes after 5 min" in body


def test_chart_marks_time_before_gateway_start_as_unobserved(
    simulation, create_local_token, client_as_support
):
    simulation.overload_token(create_local_token())

    chart = client_as_support.get(get_incident_path(), headers={"HX-Request": "true"}).context[
        "chart"
    ]

    assert chart.series[1].values == [*[None] * 15, 12, 12]
    assert chart.gaps == [(chart.x[0], chart.x[15])]


def test_names_and_notes_are_escaped_and_redacted(
    simulation, create_local_token, client_as_support
):
    simulation.overload_token(create_local_token("<i>@here"), client="<i>")
    client_as_support.post(get_incident_path() + "notes/", {"text": f"<i> {SECRET}"})

    response = client_as_support.get(get_incident_path())

    assert "<i>" not in response.text + client_as_support.get("/incidents/").text
    assert "@here" not in extract_summary(response)
    assert Note.objects.get().text == "<i> ndr_5c61..."


def test_overlong_note_is_rejected_and_preserved_in_form(
    simulation, create_local_token, client_as_support
):
    simulation.overload_token(create_local_token())

    response = client_as_support.post(get_incident_path() + "notes/", {"text": "x" * 2001})

    assert "at most 2000 characters" in response.text
    assert "x" * 2001 in response.text


def test_duplicate_note_submit_is_stored_once(simulation, create_local_token, client_as_support):
    simulation.overload_token(create_local_token())

    for text in ("Called them", "Called them", "No response", "Called them"):
        client_as_support.post(get_incident_path() + "notes/", {"text": text})

    notes = Note.objects.order_by("pk").values_list("text", flat=True)
    assert list(notes) == ["Called them", "No response", "Called them"]


def test_detail_handles_invalid_snapshot_time(simulation, create_local_token, client_as_support):
    simulation.overload_token(create_local_token())
    statuses = {
        "soon": 400,
        "\0": 400,
        "0001-01-01T00:00+09:00": 404,
        "9999-12-31T23:59-23:00": 200,
    }

    assert {
        at: client_as_support.get(get_incident_path(), {"at": at}).status_code for at in statuses
    } == statuses


def test_empty_list_without_gateway_shows_not_observed(client_as_support):
    assert "429s are not observed" in client_as_support.get("/incidents/").text


@pytest.mark.postgresql
def test_pages_use_constant_queries_and_never_scan_request_log(
    simulation, create_local_token, client_as_support
):
    def capture_queries(path):
        with CaptureQueriesContext(connection) as captured:
            assert client_as_support.get(path).status_code == 200
        return [query["sql"] for query in captured]

    token = create_local_token()
    simulation.overload_token(token)
    path = get_incident_path()
    before = [len(capture_queries(page_path)) for page_path in (path, "/incidents/")]
    for index in range(3):
        simulation.overload_token(token, client=f"client {index}")
        simulation.overload_token(create_local_token(f"token {index}"))

    assert [len(capture_queries(page_path)) for page_path in (path, "/incidents/")] <= before
    # Only the recommended limit reads a bounded number of the latest requests.
    log_queries = [sql for sql in capture_queries(path) if "traffic_request" in sql]
    assert [sql for sql in log_queries if f"LIMIT {MAX_SCANNED_ROWS}" not in sql] == []
    simulation.run_minutes(6)
    simulation.clock.shift(timedelta(days=40))
    assert "Counted over whole hours" in client_as_support.get(path).text


def test_detail_shows_client_issues(simulation, traffic, create_local_token, client_as_support):
    token = create_local_token()
    simulation.overload_token(token)
    for _ in range(20):
        traffic.send_requests(
            token, status=200, method="GET", route="/v1/api/status/:execId", path="run"
        )
        simulation.clock.shift(0.5)
    traffic.flush_and_ingest()
    analyze_recent_requests()

    assert str(FindingKind.FAST_POLLING.label) in client_as_support.get(get_incident_path()).text


def test_chart_shades_record_loss_before_incident(
    simulation, create_local_token, client_as_support
):
    simulation.run_minutes(20)
    start, end = (timezone.now() - timedelta(minutes=minutes) for minutes in (8, 3))
    RecordLoss.objects.create(id=uuid.uuid4(), started_at=start, ended_at=end, count=150)
    simulation.overload_token(create_local_token())

    assert (start, end) in client_as_support.get(get_incident_path()).context["chart"].gaps
