import io
import logging

import pytest
from django.db import connection
from playwright.sync_api import expect

from dashboard.alerts.audit_actions import SETTING_LABELS
from dashboard.alerts.models import AlertKind, Destination
from dashboard.audit.models import AuditEntry
from dashboard.incidents.models import Incident, Thresholds
from tests.fixtures.users import create_signed_in_client

ADDRESS_SECRET = "s3cr3tpart"


@pytest.fixture
def log_stream():
    """Yield the root logger's output. Unlike `caplog`, it excludes non-propagating loggers."""
    handler = logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


def build_thresholds_form_data(**overrides):
    defaults = {name: getattr(Thresholds(), name) for name in SETTING_LABELS}
    return {**defaults, "enabled_kinds": AlertKind.values, **overrides}


def test_destination_url_is_used_intact_and_never_exposed(
    client_as_admin, webhook_server, log_stream
):
    path = f"/hooks/{ADDRESS_SECRET}?key={ADDRESS_SECRET}%2B1"
    pages = [
        client_as_admin.post("/alerts/destinations/", {"address": f" {webhook_server.url}{path}\n"})
    ]
    destination = f"/alerts/destinations/{Destination.objects.get().pk}"
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM incidents_destination")
        database_rows = cursor.fetchall()

    pages.append(client_as_admin.post(f"{destination}/test/", follow=True))
    assert "Test alert sent" in pages[-1].text
    webhook_server.status = 403
    pages.append(client_as_admin.post(f"{destination}/test/", follow=True))
    assert "responded with status 403." in pages[-1].text
    pages += [
        client_as_admin.post(f"{destination}/remove/", follow=True),
        client_as_admin.get("/audit/"),
    ]

    assert client_as_admin.post(f"{destination}/remove/").status_code == 302  # Duplicate submit.
    assert webhook_server.paths == [path, path]
    assert not Destination.objects.exists()
    audit_rows = list(AuditEntry.objects.values())
    assert len(audit_rows) == 4
    all_output = str(
        [database_rows, audit_rows, log_stream.getvalue(), [page.text for page in pages]]
    )
    assert ADDRESS_SECRET not in all_output
    assert str(webhook_server.server_port) not in str([database_rows, log_stream.getvalue()])


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"address": f"nothing://{ADDRESS_SECRET}"}, "unsupported destination URL"),
        ({"address": "support@example.com"}, "needs an SMTP server"),
        ({"address": "http://["}, "unsupported destination URL"),
        ({"address": "json://127.0.0.1/a json://127.0.0.1/b"}, "unsupported destination URL"),
        ({"address": "json://127.0.0.1/a", "name": "json://127.0.0.1/a"}, "cannot contain a URL"),
    ],
)
def test_add_destination_shows_validation_error(
    client_as_admin, fields, expected_error, log_stream
):
    assert expected_error in client_as_admin.post("/alerts/destinations/", fields).text
    assert not Destination.objects.exists()
    assert log_stream.getvalue() == ""


@pytest.mark.parametrize("pasted", ["<{}>", '"{}"', "{}\N{ZERO WIDTH SPACE}"])
def test_add_destination_strips_paste_artifacts(client_as_admin, pasted):
    client_as_admin.post(
        "/alerts/destinations/", {"address": pasted.format("http://127.0.0.1/hook")}
    )

    assert Destination.objects.get().address == "http://127.0.0.1/hook"


def test_duplicate_submit_adds_one_destination(client_as_admin, webhook_destination):
    response = client_as_admin.post(
        "/alerts/destinations/", {"address": f"{webhook_destination.url}/hook"}
    )

    assert "already exists" in response.text
    assert Destination.objects.count() == 1


def test_alert_settings_require_admin_and_recent_sign_in(client_as_support, admin):
    for client in (client_as_support, create_signed_in_client(admin, recent=False)):
        response = client.post("/alerts/destinations/", {"address": "json://127.0.0.1/a"})
        assert response.status_code == 403
    assert (
        client_as_support.post(
            "/alerts/thresholds/", build_thresholds_form_data(min_failures=99)
        ).status_code
        == 403
    )
    assert not Destination.objects.exists()


def test_thresholds_are_normalized_audited_and_applied(
    simulation, create_local_token, client_as_admin
):
    assert (
        "from 2 to 60"
        in client_as_admin.post(
            "/alerts/thresholds/", build_thresholds_form_data(idle_timeout_minutes=0)
        ).text
    )
    client_as_admin.post(
        "/alerts/thresholds/",
        build_thresholds_form_data(min_failures=" ３０ ", enabled_kinds=AlertKind.values[1:]),
    )

    assert AuditEntry.objects.get().new == {"refusals": 30, "muted": ["opened"]}
    assert "Muted: Incident opened" in client_as_admin.get("/audit/").text
    token = create_local_token()
    simulation.overload_token(token)
    assert not Incident.objects.exists()
    simulation.overload_token(token, 1)
    assert Incident.objects.exists()


def test_destinations_page_shows_pending_count_in_bounded_queries(
    simulation,
    create_local_token,
    webhook_destination,
    client_as_admin,
    django_assert_max_num_queries,
):
    for index in range(3):
        simulation.overload_token(create_local_token(f"token {index}"))

    with django_assert_max_num_queries(14):
        assert "4 pending" in client_as_admin.get("/alerts/destinations/").text


def test_example_urls_map_to_their_services(client_as_admin):
    examples = {
        "Slack": "https://hooks.slack.com/services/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",
        "Discord": "https://discord.com/api/webhooks/123/abc",
        "E-Mail": "mailtos://USER:PASSWORD@example.com?smtp=smtp.example.com&to=support@example.com",
        "Pager Duty": "pagerduty://INTEGRATION_KEY@API_KEY",
        "Webhook": "https://example.com/hooks/tokendeck",
    }
    for address in examples.values():
        client_as_admin.post("/alerts/destinations/", {"address": address})

    assert {
        destination.service: destination.address for destination in Destination.objects.all()
    } == examples


def test_admin_adds_tests_and_removes_destination(admin, open_page_as, webhook_server):
    page = open_page_as(admin, "/alerts/")

    page.get_by_label("URL").fill(webhook_server.url)
    page.get_by_role("button", name="Add destination").click()
    page.get_by_role("button", name="Send test").click()
    expect(page.get_by_text("Test alert sent to Webhook.")).to_be_visible()
    assert webhook_server.titles == ["Test alert from Tokendeck"]

    page.get_by_role("link", name="Remove…").click()
    expect(page.get_by_text("Webhook will no longer receive alerts")).to_be_visible()
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("No destinations yet")).to_be_visible()


def test_thresholds_form_shows_error_then_saves(admin, open_page_as):
    page = open_page_as(admin, "/alerts/thresholds/")
    invites = page.get_by_role("listitem").filter(has_text="Invites low")
    invites.get_by_role("checkbox").uncheck()
    invites.get_by_role("textbox").fill("many")
    page.keyboard.press("Enter")
    expect(invites).to_contain_text("Enter a whole number from 0 to 499.")

    invites.get_by_role("textbox").fill("20")
    page.keyboard.press("Enter")

    expect(page.get_by_text("Thresholds saved.")).to_be_visible()
    assert AuditEntry.objects.get().new == {"invites_left": 20, "muted": ["invites_low"]}


@pytest.mark.parametrize("path", ["/alerts/destinations/", "/alerts/thresholds/"])
def test_language_change_after_validation_error_returns_to_form(client_as_admin, path):
    assert "errorlist" in client_as_admin.post(path, {}).text

    page = client_as_admin.post(
        "/language/", {"language": "ko"}, headers={"Referer": path}, follow=True
    )

    assert (page.status_code, page.request["PATH_INFO"]) == (200, path)
