from concurrent.futures import ThreadPoolExecutor

import pytest

from dashboard.account.models import Connection
from dashboard.account.restore import resume_timed_steps
from dashboard.alerts.errors import InvalidDestinationAddressError
from dashboard.alerts.formatting import build_test_alert
from dashboard.alerts.models import Delivery, Destination
from dashboard.alerts.outbox import deliver_alerts
from dashboard.alerts.sending import get_service_name, send_alert


def send_to_address(address):
    send_alert(build_test_alert("en"), Destination(address=address))


@pytest.mark.parametrize(
    "target",
    [
        "/hook?room=Ops%20Team&flag=",
        "/a%2fb/%7Ex//../c/?x=1&x=2&bare&plus=a+b&list[]=%zz;y",
        "/hook?verify=no&method=get&-a=1",
        "/hook?",
    ],
)
def test_send_alert_keeps_webhook_path_and_query(webhook_server, target):
    send_to_address(webhook_server.url + target)

    assert webhook_server.paths == [target]


def test_send_alert_encodes_non_ascii_and_sends_userinfo_as_basic_auth(webhook_server):
    send_to_address(webhook_server.url.replace("//", "//ops:p%40ss@") + "?room=é#top")

    assert webhook_server.paths == ["/?room=%C3%A9"]
    assert webhook_server.request_headers[0]["Authorization"] == "Basic b3BzOnBAc3M="


@pytest.mark.parametrize(
    "address", ["http://", "http://127.0.0.1:port/", "http://[::1/", "http://127.0.0.1/\0"]
)
def test_get_service_name_rejects_invalid_webhook_url(address):
    with pytest.raises(InvalidDestinationAddressError):
        get_service_name(address)


def test_send_alert_succeeds_when_response_takes_six_seconds(webhook_server):
    addresses = [webhook_server.url, webhook_server.url.replace("http", "json")]
    assert list(map(get_service_name, addresses)) == ["Webhook"] * 2
    webhook_server.delay_seconds = 6

    with ThreadPoolExecutor() as pool:
        list(pool.map(send_to_address, addresses))

    expected_keys = {"version", "title", "message", "attachments", "type", "id"}
    assert [set(payload) for payload in webhook_server.received] == [expected_keys] * 2


def test_webhook_id_is_equal_only_for_repeats(simulation, create_local_token, webhook_destination):
    simulation.overload_token(create_local_token())
    deliver_alerts()
    Delivery.objects.update(due_at=Delivery.objects.get().sent_at, sent_at=None)
    simulation.run_minutes(5)
    deliver_alerts()

    opened, repeated, closed = webhook_destination.received
    assert opened == repeated
    assert opened["id"] != closed["id"]


def test_incident_that_closed_while_held_by_restore_is_skipped(
    simulation, create_local_token, webhook_destination, actor, client_as_admin
):
    Connection.objects.create(timed_steps_paused=True)
    simulation.overload_token(create_local_token("closed"))
    simulation.run_minutes(5)
    simulation.overload_token(create_local_token("ongoing"))
    resume_timed_steps(actor=actor)

    deliver_alerts()

    assert [title.split(". ")[1] for title in webhook_destination.titles] == [
        "ongoing: 24 requests rate limited"
    ]
    assert client_as_admin.get("/alerts/destinations/").text.count("Skipped") == 2
