import pytest

from dashboard.account.models import Connection
from dashboard.alerts.conditions import check_conditions
from dashboard.alerts.models import Alert
from dashboard.incidents.sanitization import sanitize_alert_text


@pytest.mark.parametrize("state", ["needs_reconnect", "sign_in_changed"])
def test_reconnect_alert_and_recovery_name_account_and_label_once(
    frozen_clock, connected, settings, state
):
    settings.ENVIRONMENT_LABEL = "@here\nstaging"
    for current_state in (state, "ok"):
        for _ in range(4):
            frozen_clock.shift(200)
            Connection.objects.update(state=current_state, last_success_at=None)
            check_conditions()

    alerts = Alert.objects.order_by("pk")
    assert [alert.title for alert in alerts] == [
        "[＠here staging] The Nodaro login must be reconnected",
        "[＠here staging] Resolved: The Nodaro login must be reconnected",
    ]
    expected_line = f"Nodaro account: {sanitize_alert_text(connected.email)}"
    assert {alert.body.splitlines()[-1] for alert in alerts} == {expected_line}
