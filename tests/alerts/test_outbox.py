import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
from django.db import connection
from hypothesis import given
from hypothesis import strategies as st

from dashboard.account.models import Connection
from dashboard.alerts.jobs import prune_alerts
from dashboard.alerts.models import Alert, Delivery
from dashboard.alerts.outbox import CLAIM_TTL, MAX_ATTEMPTS, deliver_alerts
from dashboard.alerts.services import add_destination, update_thresholds
from dashboard.core import leases
from dashboard.core.models import Lease
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.incidents.sanitization import sanitize_alert_text

SECRET = "ndr_" + "5c61" * 16
UNSAFE_TEXT = "<!channel> @everyone <@&1> [a](https://example.net) <b>\r\nBcc: x@example.net\x1b[2J"
UNSAFE_FRAGMENTS = [
    "<!",
    "<@",
    "@everyone",
    "](",
    "//example",
    "example.net",
    "<b>",
    "\x1b",
    "\nBcc",
    SECRET,
]


class SimulatedCrash(BaseException):
    """Bypasses `except Exception` handlers, like a process kill."""


def crash_on_statement(statement):
    def execute(run, sql, *arguments):
        if statement in sql:
            raise SimulatedCrash
        return run(sql, *arguments)

    return connection.execute_wrapper(execute)


def test_incident_alerts_each_destination_on_open_and_close(
    simulation, create_local_token, webhook_destination, smtp_inbox, settings
):
    settings.PUBLIC_URL = "https://tokens.example.com"
    token = create_local_token()
    for _ in range(4):
        simulation.overload_token(token, 1)
        deliver_alerts()
    simulation.run_minutes(5, deliver_alerts)
    deliver_alerts()

    pk = Incident.objects.get().pk
    assert webhook_destination.titles == [
        f"Incident {pk} opened. checkout: 24 requests rate limited",
        f"Incident {pk} closed. checkout: 48 requests rate limited",
    ]
    assert [email["Subject"] for _, email in smtp_inbox] == webhook_destination.titles
    for text in (webhook_destination.received[0]["message"], smtp_inbox[0][1].get_content()):
        assert "Cause: Token budget (30/min)" in text
        assert "10.0.4.7 n8n (24)" in text
        assert "raise it to about 55" in text
        assert text.strip().endswith(f"https://tokens.example.com/incidents/{pk}/")


def test_failing_destination_is_retried_in_order_without_blocking_others(
    simulation, create_local_token, webhook_destination, smtp_inbox
):
    webhook_destination.status = 500
    simulation.overload_token(create_local_token())
    simulation.run_minutes(5, deliver_alerts)
    deliver_alerts()
    deliver_alerts()
    assert len(smtp_inbox) == 2
    assert Delivery.objects.first().failure.status == 500
    assert len(webhook_destination.paths) == Delivery.objects.first().attempts < 6

    webhook_destination.status = 200
    simulation.clock.shift(15 * 60)
    deliver_alerts()
    assert [message["type"] for message in webhook_destination.received] == ["failure", "success"]


def test_job_that_loses_its_lease_after_claiming_sends_nothing(
    simulation, create_local_token, webhook_destination
):
    simulation.overload_token(create_local_token())
    lease = leases.LeaseHandle("jobs", "first", ttl_seconds=6)
    assert lease.try_acquire()

    def lose_lease_after_claim(execute, sql, *arguments):
        result = execute(sql, *arguments)
        if sql.startswith(f'UPDATE "{Delivery._meta.db_table}"'):
            simulation.clock.shift(lease.ttl_seconds)
            Lease.objects.filter(name="jobs").update(holder="second")
        return result

    with (
        leases.enforce_lease(lease),
        connection.execute_wrapper(lose_lease_after_claim),
        pytest.raises(leases.LeaseLostError),
    ):
        deliver_alerts()
    assert webhook_destination.received == []

    simulation.clock.shift(CLAIM_TTL)
    deliver_alerts()
    assert len(webhook_destination.received) == 1


def test_alert_is_retained_until_last_attempt(simulation, create_local_token, webhook_destination):
    webhook_destination.status = 500
    simulation.overload_token(create_local_token())
    simulation.clock.shift(100 * 86_400)
    prune_alerts()
    Delivery.objects.update(attempts=MAX_ATTEMPTS - 1)

    deliver_alerts()

    assert (Delivery.objects.get().due_at, Delivery.objects.get().sent_at) == (None, None)


@pytest.mark.postgresql
@pytest.mark.parametrize(
    ("statement", "expected_count"),
    [('INTO "incidents_alert"', 1), ('INTO "incidents_delivery"', 1), ('"sent_at" =', 2)],
)
def test_crash_at_any_step_loses_no_alert(
    simulation, create_local_token, webhook_destination, statement, expected_count
):
    def run_jobs():
        detect_incidents()
        deliver_alerts()

    simulation.overload_token(create_local_token(), run_detection=False)
    with pytest.raises(SimulatedCrash), crash_on_statement(statement):
        run_jobs()

    simulation.run_minutes(3, run_jobs)

    assert len(webhook_destination.titles) == expected_count
    assert Incident.objects.count() == Alert.objects.count() == 1


@pytest.mark.postgresql
def test_concurrent_replicas_open_one_incident_and_send_one_alert(
    simulation, create_local_token, webhook_destination
):
    simulation.overload_token(create_local_token(), run_detection=False)
    barrier = Barrier(4)

    def run_replica(_):
        with closing(connection):
            for job in (detect_incidents, deliver_alerts):
                barrier.wait(60)
                job()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_replica, range(4)))

    assert Incident.objects.count() == len(webhook_destination.received) == 1


def test_delivery_is_paused_after_restore(simulation, create_local_token, webhook_destination):
    Connection.objects.create(timed_steps_paused=True)
    simulation.overload_token(create_local_token())
    deliver_alerts()
    assert webhook_destination.received == []

    Connection.objects.update(timed_steps_paused=False)
    deliver_alerts()
    assert len(webhook_destination.received) == 1


def test_muted_kind_is_not_sent(simulation, create_local_token, webhook_destination, actor):
    update_thresholds(actor=actor, muted=["closed"])
    simulation.overload_token(create_local_token())
    simulation.run_minutes(5)
    deliver_alerts()

    assert [message["type"] for message in webhook_destination.received] == ["failure"]


def test_alerts_sanitize_markup_and_secrets_for_every_service(
    simulation, create_local_token, webhook_destination, smtp_inbox, actor, monkeypatch
):
    monkeypatch.setattr(
        "apprise.plugins.slack.NotifySlack.webhook_url", f"{webhook_destination.url}/slack"
    )
    monkeypatch.setattr(
        "apprise.plugins.discord.NotifyDiscord.notify_url", f"{webhook_destination.url}/discord"
    )
    for address in ("slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ", "discord://123/abc"):
        add_destination(actor=actor, name="", address=address)

    simulation.overload_token(
        create_local_token(f"{UNSAFE_TEXT} {SECRET}"), client=f"{SECRET} {UNSAFE_TEXT}"
    )
    deliver_alerts()

    [(recipients, email)] = smtp_inbox
    assert (recipients, email["Bcc"]) == (["support@example.com"], None)
    assert email.get_content_type() == "text/plain"
    assert [path.split("/")[1] for path in webhook_destination.paths] == [
        "hook",
        "slack",
        "discord",
    ]
    for text in [
        *map(serialize_payload, webhook_destination.received),
        email["Subject"] + email.get_content(),
    ]:
        assert text.count("＠everyone") >= 2
        assert [fragment for fragment in UNSAFE_FRAGMENTS if fragment in text] == []


def test_closing_alert_resolves_pagerduty_event(
    simulation, create_local_token, webhook_server, actor, monkeypatch
):
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

    for region in PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, region, webhook_server.url)
    add_destination(actor=actor, name="", address="pagerduty://integration@key")
    simulation.overload_token(create_local_token())
    simulation.run_minutes(5)
    deliver_alerts()

    opened, closed = webhook_server.received
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]


def test_delivery_never_follows_redirects(simulation, create_local_token, webhook_server, actor):
    webhook_server.status = 307
    address = f"json://127.0.0.1:{webhook_server.server_port}/hook?redirect=yes"
    add_destination(actor=actor, name="", address=address)
    simulation.overload_token(create_local_token())

    deliver_alerts()

    assert webhook_server.paths == ["/hook"]
    assert "redirect" in str(Delivery.objects.get().failure)


def test_apprise_is_imported_lazily():
    script = (
        "import sys, django; django.setup(); import dashboard.urls, dashboard.alerts.jobs;"
        "sys.exit('apprise' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@given(
    st.lists(st.text(max_size=3) | st.sampled_from([*UNSAFE_FRAGMENTS, "@", ":", "/", "\u202e"]))
)
def test_sanitize_alert_text_returns_one_line_without_markup(parts):
    line = sanitize_alert_text("".join(parts))

    assert line.isprintable()
    assert [fragment for fragment in [*"@<>[]`", "://", SECRET] if fragment in line] == []


def serialize_payload(payload):
    return json.dumps(payload, ensure_ascii=False).replace("\\n", "\n").replace("\\u001b", "\x1b")
