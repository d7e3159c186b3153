"""Alerts for a token's expiry and age."""

from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.account.models import Connection, ConnectionState
from dashboard.alerts.checks import CheckState, run_checks
from dashboard.alerts.conditions import check_conditions
from dashboard.alerts.events import TokenTooOld
from dashboard.alerts.models import Alert
from dashboard.alerts.services import update_thresholds
from dashboard.incidents.models import Thresholds
from dashboard.tokens.jobs import disable_expired_tokens
from dashboard.tokens.models import Token
from dashboard.tokens.services import disable_token, set_expiry

pytestmark = pytest.mark.postgresql


@pytest.fixture
def get_titles_after(frozen_clock, token):
    def shift_and_list_titles(seconds):
        for step_seconds in (seconds, 15):
            frozen_clock.shift(step_seconds)
            check_conditions()
        alerts = Alert.objects.filter(kind__startswith="token_").order_by("pk")
        return [alert.title.partition(") ")[2] for alert in alerts]

    return shift_and_list_titles


def expire_in(token, actor, **duration):
    set_expiry(token=token, expires_at=timezone.now() + timedelta(**duration), actor=actor)


def test_expiry_alerts_once_at_each_stage(get_titles_after, token, actor):
    update_thresholds(actor=actor, expiry_warning_days=1)
    expire_in(token, actor, days=1, minutes=1)
    assert get_titles_after(0) == []
    assert get_titles_after(60) == get_titles_after(7200) == ["expires soon"]
    assert get_titles_after(86400)[1:] == ["expired but is still active"]
    disable_expired_tokens()
    assert get_titles_after(0)[2:] == get_titles_after(7200)[2:] == ["expired and was disabled"]


def test_moved_expiry_alerts_again(get_titles_after, token, actor):
    expire_in(token, actor, days=1)
    get_titles_after(0)
    expire_in(token, actor, days=2)
    assert get_titles_after(0) == ["expires soon"] * 2


def test_token_disabled_before_expiry_raises_no_alert(get_titles_after, token, actor):
    expire_in(token, actor, hours=1)
    disable_token(token=token, actor=actor)
    assert get_titles_after(0) == get_titles_after(7200) == []


def test_token_age_check_is_clear_firing_or_unknown(get_titles_after, token, actor):
    def get_state():
        return run_checks(Thresholds.get_current()).get_state(TokenTooOld.build_topic(token.pk))

    Token.objects.update(created_at=timezone.now() - timedelta(days=31))
    assert get_state() == CheckState.CLEAR
    update_thresholds(actor=actor, max_token_age_days=30)
    assert get_titles_after(0) == get_titles_after(60) == ["is over 30 days old"]
    Connection.objects.update(state=ConnectionState.NEEDS_RECONNECT)
    assert get_state() == CheckState.UNKNOWN
