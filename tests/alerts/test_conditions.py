import pytest
from django.utils import timezone

from dashboard.account.models import Connection, ConnectionState
from dashboard.account.restore import resume_timed_steps
from dashboard.alerts.checks import run_checks
from dashboard.alerts.conditions import check_conditions
from dashboard.alerts.events import MonitoredSource, SourceStale
from dashboard.alerts.models import Alert
from dashboard.alerts.outbox import deliver_alerts
from dashboard.alerts.services import update_thresholds
from dashboard.incidents.models import Thresholds
from dashboard.invites.jobs import SCHEDULE as INVITE_JOBS
from dashboard.nodaro.errors import UnreachableError
from dashboard.tokens.models import Token
from dashboard.tuning.queries import get_recommended_limits

pytestmark = pytest.mark.postgresql


@pytest.fixture
def get_alert_titles(frozen_clock):
    """Return a function that runs the checks twice and lists the titles of all alerts."""

    def check_and_list_titles():
        check_conditions()
        frozen_clock.shift(15)
        check_conditions()
        return [alert.title for alert in Alert.objects.order_by("pk")]

    return check_and_list_titles


def test_token_near_limit_alerts_once(get_alert_titles, simulation, traffic, create_local_token):
    token_at_threshold, token_below_threshold = (
        create_local_token("busy"),
        create_local_token("calm"),
    )

    def send_traffic():
        traffic.send_requests(token_at_threshold, times=24)
        traffic.send_requests(token_below_threshold, times=23)
        simulation.clock.shift(1)

    simulation.run_minutes(3, send_traffic)
    assert get_alert_titles() == []
    simulation.run_minutes(3, send_traffic)
    assert get_alert_titles() == ["busy is near its limit"]
    simulation.run_minutes(2, send_traffic)
    assert get_alert_titles() == ["busy is near its limit"]


def test_near_limit_alert_has_the_recommended_limit(
    get_alert_titles, simulation, create_local_token
):
    token = create_local_token()
    simulation.overload_token(token, 6, run_detection=False)

    assert get_alert_titles() == ["checkout is near its limit"]
    expected_limit = get_recommended_limits([token])[token.pk]
    assert f"Recommended limit: {expected_limit}/min." in Alert.objects.get().body


def test_open_incident_suppresses_near_limit_alert(
    get_alert_titles, simulation, create_local_token
):
    simulation.overload_token(create_local_token(), 6)

    assert len(get_alert_titles()) == 1


def test_invites_alert_follows_threshold(get_alert_titles, connected, actor):
    connected.add_invitations(connected.add_organization("Acme"), 440)
    for job in INVITE_JOBS:
        job()
    assert get_alert_titles() == []

    update_thresholds(actor=actor, invites_left=60)
    assert get_alert_titles() == ["Acme is low on invites"]
    assert "About 60 of 500" in Alert.objects.get().body


def test_stale_gateway_alerts_and_resolves(get_alert_titles, simulation):
    simulation.clock.shift(120)
    assert get_alert_titles() == get_alert_titles() == ["The gateway is not reporting"]

    simulation.run_minutes(2)
    assert get_alert_titles() == [
        "The gateway is not reporting",
        "Resolved: The gateway is not reporting",
    ]


def test_restart_does_not_trigger_stale_alert(get_alert_titles, simulation):
    simulation.clock.shift(3600)
    check_conditions()
    simulation.traffic.flush_and_ingest()

    assert get_alert_titles() == []


def test_source_that_never_reported_does_not_alert(get_alert_titles, database):
    assert get_alert_titles() == []


def test_stale_nodaro_and_expired_login_alert_separately(get_alert_titles, frozen_clock, connected):
    frozen_clock.shift(120)
    assert get_alert_titles() == ["Nodaro is not responding"]

    Connection.objects.update(state=ConnectionState.NEEDS_RECONNECT)
    assert get_alert_titles()[1:] == ["The Nodaro login must be reconnected"]


def test_accepted_revoked_token_alerts(get_alert_titles, simulation, traffic, create_local_token):
    token = create_local_token()
    Token.objects.update(is_active=False, disabled_at=timezone.now())
    simulation.run_minutes(1, lambda: traffic.send_requests(token))
    assert get_alert_titles() == []

    simulation.run_minutes(1, lambda: traffic.send_requests(token))
    assert get_alert_titles() == ["checkout (ndr_0001...) is revoked but still accepted"]


def test_checks_return_events_with_parameters(frozen_clock, connected):
    last_success_at = Connection.get_current().last_success_at
    frozen_clock.shift(120)

    assert list(run_checks(Thresholds()).firing_events.values()) == [
        SourceStale(MonitoredSource.NODARO, last_success_at)
    ]


def test_stale_nodaro_alert_includes_connection_error(get_alert_titles, frozen_clock, connected):
    Connection.objects.update(failure_code=UnreachableError.code)
    frozen_clock.shift(120)

    assert len(get_alert_titles()) == 1
    assert Alert.objects.get().body.splitlines()[1] == str(Connection.get_current().last_error)


@pytest.mark.parametrize("state", [ConnectionState.NEEDS_RECONNECT, ConnectionState.NONE])
def test_stale_nodaro_alert_without_login_is_resolved_only_by_a_response(
    get_alert_titles, frozen_clock, connected, state
):
    frozen_clock.shift(120)
    assert get_alert_titles() == ["Nodaro is not responding"]

    Connection.objects.update(state=state)
    frozen_clock.shift(2 * 3600)
    get_alert_titles()
    assert not Alert.objects.filter(severity="success").exists()

    Connection.objects.update(state=ConnectionState.OK, last_success_at=timezone.now())
    assert get_alert_titles().count("Resolved: Nodaro is not responding") == 1


def test_reconnect_alert_is_not_resolved_by_disconnecting(
    get_alert_titles, frozen_clock, connected
):
    Connection.objects.update(state=ConnectionState.NEEDS_RECONNECT)
    get_alert_titles()
    Connection.objects.update(state=ConnectionState.NONE)
    frozen_clock.shift(120)

    assert get_alert_titles() == ["The Nodaro login must be reconnected"]


def test_stale_gateway_alert_is_not_resolved_by_a_longer_timeout(
    get_alert_titles, simulation, actor
):
    simulation.clock.shift(120)
    get_alert_titles()
    update_thresholds(actor=actor, source_timeout_minutes=60)
    simulation.clock.shift(120)

    assert get_alert_titles() == ["The gateway is not reporting"]


@pytest.mark.parametrize("has_cleared", [True, False])
def test_alert_held_by_restore_is_sent_only_if_not_cleared(
    get_alert_titles, frozen_clock, connected, webhook_destination, actor, has_cleared
):
    Connection.objects.update(state=ConnectionState.NEEDS_RECONNECT, timed_steps_paused=True)
    titles = get_alert_titles()
    if has_cleared:
        Connection.objects.update(state=ConnectionState.OK)
    resume_timed_steps(actor=actor)

    deliver_alerts()
    frozen_clock.shift(60)
    get_alert_titles()
    deliver_alerts()

    assert titles == ["The Nodaro login must be reconnected"]
    assert webhook_destination.titles == ([] if has_cleared else titles)
