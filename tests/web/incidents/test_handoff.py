import re

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone
from playwright.sync_api import expect

from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident, Note
from dashboard.incidents.sanitization import sanitize_summary_text
from tests.incidents.test_failure_classes import NO_CREDITS, SERVER_ERROR
from tests.web.incidents.test_pages import extract_summary, get_incident_path


@pytest.fixture
def incident_path(simulation, create_local_token):
    simulation.overload_token(create_local_token("render.prod@eu"), client="@channel")
    return get_incident_path()


def test_summary_keeps_names_searchable_without_mentions(incident_path, client_as_support):
    client_as_support.post(incident_path + "notes/", {"text": "@here https://example.com/1"})

    summary = extract_summary(client_as_support.get(incident_path))

    assert "render.prod@eu: " in summary
    assert "＠channel" in summary
    assert "support@example.com: ＠here https://example.com/1" in summary


@pytest.fixture
def failing_token(simulation, create_local_token):
    """A token with two incidents that opened in the current minute."""
    token = create_local_token()
    simulation.clock.shift(60 - timezone.now().second)
    simulation.traffic.send_requests(token, times=20, **NO_CREDITS)
    simulation.traffic.send_requests(token, times=18, **SERVER_ERROR)
    simulation.clock.shift(5)
    simulation.traffic.flush_and_ingest()
    detect_incidents()
    return token


@pytest.mark.parametrize("has_snapshot_time", [False, True])
def test_summary_in_first_minute_has_live_count(
    failing_token, client_as_support, has_snapshot_time
):
    path = f"/incidents/{Incident.objects.get(cause='out_of_credits').pk}/"
    query = {"at": timezone.now().isoformat()} if has_snapshot_time else {}

    summary = extract_summary(client_as_support.get(path, query))

    assert "checkout: 20 requests failed" in summary
    assert summary.endswith(path)


def test_token_page_names_cause_of_each_open_incident(failing_token, client_as_support):
    page = client_as_support.get(f"/tokens/{failing_token.pk}/").text

    causes = re.findall(r"Incident \d+ has been open since .*?: (.*?)\.</p>", page)
    assert sorted(causes) == ["Account out of credits", "Nodaro server error"]


@pytest.mark.parametrize("name", ["render.prod@eu", "batch__v2 [eu]", "ops@allianz.example"])
def test_sanitize_summary_text_keeps_name(name):
    assert sanitize_summary_text(name) == name


@pytest.mark.parametrize(
    "text", ["@ana", "x@everyone", "_@ana", "é@ana", "<!here>", "<@U1>", "a @b"]
)
def test_sanitize_summary_text_removes_mention(text):
    assert not {"@", "<"} & set(sanitize_summary_text(text))


def test_note_length_is_counted_with_lf_line_ends(incident_path, client_as_support):
    client_as_support.post(incident_path + "notes/", {"text": "x\r\n" * 999 + "xx"})

    assert Note.objects.get().text == "x\n" * 999 + "xx"


def test_note_url_redirects_get_to_incident(incident_path, client_as_support):
    assert client_as_support.get(incident_path + "notes/").url == incident_path


def test_note_draft_survives_session_end_until_saved(incident_path, site, support, open_page_as):
    page = open_page_as(support, site.url + incident_path)
    page.get_by_label("Add a note").fill("Called payments.\nNo response.")
    sessions = list(Session.objects.all())
    cookies = page.context.cookies()
    Session.objects.all().delete()
    page.get_by_role("button", name="Save note").click()
    expect(page.get_by_label("Password")).to_be_visible()

    Session.objects.bulk_create(sessions)
    page.context.add_cookies(cookies)
    page.goto(site.url + incident_path)
    expect(page.get_by_label("Add a note")).to_have_value("Called payments.\nNo response.")
    page.get_by_role("button", name="Save note").click()
    expect(page.locator("#timeline .note")).to_have_count(1)
    page.reload()

    expect(page.get_by_label("Add a note")).to_have_value("")
    assert Incident.objects.get().notes.get().text == "Called payments.\nNo response."
