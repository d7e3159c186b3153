from datetime import timedelta

import pytest
from django.utils.html import escape

from dashboard.account.models import Connection
from dashboard.account.restore import resume_timed_steps
from dashboard.rotation import services
from dashboard.rotation.jobs import RETRY_INTERVAL, advance_rotations
from dashboard.rotation.migration_status import CALLER_LOOKBACK, list_caller_migrations
from dashboard.rotation.models import Rotation
from dashboard.rotation.pending_steps import (
    PendingRotationStep,
    RotationStepKind,
    list_pending_steps,
)
from dashboard.tokens.jobs import sync_tokens
from dashboard.tokens.queries import get_token_audit_entries

pytestmark = pytest.mark.usefixtures("frozen_clock")  # Must precede token creation.

IDLE_TIMEOUT = timedelta(minutes=5)


@pytest.fixture
def scheduled_rotation(frozen_clock, rotation, actor):
    services.schedule_disable(rotation=rotation, idle_timeout=IDLE_TIMEOUT, actor=actor)
    return rotation


@pytest.fixture
def advance_minutes(frozen_clock, connected):
    """Return a function that advances the clock and uses each secret once a minute."""

    def advance_clock(minutes, *secrets, on_minute=lambda: None):
        for _ in range(minutes):
            frozen_clock.shift(60)
            for secret in secrets:
                assert connected.authenticate_token(secret)
            on_minute()
            sync_tokens()
            advance_rotations()

    return advance_clock


@pytest.fixture
def migrate_caller(scheduled_rotation, traffic):
    """Return a function that sends a gateway request with the new token."""

    def send_with_new_token():
        traffic.send_requests(
            scheduled_rotation.new, credential=scheduled_rotation.new.credential.fingerprint
        )
        traffic.flush_and_ingest()

    return send_with_new_token


def test_auto_disable_blocked_by_caller_bypassing_gateway(
    token, scheduled_rotation, advance_minutes
):
    advance_minutes(30, token.remote.secret, scheduled_rotation.secret)

    assert token.remote.is_active


def test_auto_disable_adds_last_used_lag_to_idle_timeout(
    token, scheduled_rotation, advance_minutes
):
    # Nodaro records only the first of these uses.
    advance_minutes(5, token.remote.secret, scheduled_rotation.secret)

    advance_minutes(6, scheduled_rotation.secret)
    assert token.remote.is_active
    advance_minutes(1, scheduled_rotation.secret)
    assert not token.remote.is_active
    assert get_token_audit_entries([token]).first().actor_label == "Tokendeck"


def test_auto_disable_waits_for_first_use_of_new_token(token, scheduled_rotation, advance_minutes):
    advance_minutes(15)
    assert token.remote.is_active

    advance_minutes(1, scheduled_rotation.secret)
    assert not token.remote.is_active


def test_auto_disable_blocked_while_new_token_disabled(
    connected, token, scheduled_rotation, advance_minutes
):
    advance_minutes(1, scheduled_rotation.secret)
    connected.update_token(connected.tokens[scheduled_rotation.new.nodaro_id], is_active=False)

    advance_minutes(12)

    assert token.remote.is_active


def test_auto_disable_syncs_tokens_before_disabling(
    frozen_clock, connected, token, scheduled_rotation, advance_minutes
):
    advance_minutes(1, scheduled_rotation.secret)
    frozen_clock.shift(1800)
    connected.authenticate_token(token.remote.secret)

    advance_rotations()

    assert token.remote.is_active


def test_auto_disable_blocked_by_gateway_request(
    token, scheduled_rotation, advance_minutes, traffic, migrate_caller
):
    def send_with_old_token():
        traffic.send_requests(token)
        traffic.flush_and_ingest()

    advance_minutes(15, scheduled_rotation.secret, on_minute=send_with_old_token)
    migrate_caller()
    advance_rotations()
    assert token.remote.is_active

    advance_minutes(5, scheduled_rotation.secret, on_minute=traffic.flush_and_ingest)
    assert not token.remote.is_active


@pytest.mark.parametrize("caller_outcome", ["migrates", "expires"])
def test_auto_disable_blocked_by_pending_caller(
    frozen_clock,
    token,
    scheduled_rotation,
    advance_minutes,
    traffic,
    migrate_caller,
    client_as_support,
    caller_outcome,
):
    traffic.send_requests(token)
    advance_minutes(12, scheduled_rotation.secret, on_minute=traffic.flush_and_ingest)
    assert token.remote.is_active
    assert (
        "Waiting for every caller to migrate"
        in client_as_support.get(f"/rotations/{scheduled_rotation.pk}/").text
    )

    if caller_outcome == "migrates":
        migrate_caller()
    else:
        frozen_clock.shift(CALLER_LOOKBACK)
    advance_minutes(7, on_minute=traffic.flush_and_ingest)
    assert not token.remote.is_active


def test_auto_disable_excludes_gateway_outage_from_idle_time(
    token, scheduled_rotation, advance_minutes, traffic, migrate_caller
):
    traffic.send_requests(token)
    migrate_caller()

    advance_minutes(15, scheduled_rotation.secret)
    assert token.remote.is_active

    restarted_gateway = type(traffic)()
    advance_minutes(4, scheduled_rotation.secret, on_minute=restarted_gateway.flush_and_ingest)
    assert token.remote.is_active
    advance_minutes(2, scheduled_rotation.secret, on_minute=restarted_gateway.flush_and_ingest)
    assert not token.remote.is_active


def test_auto_disable_failure_is_shown_and_retried(
    frozen_clock, connected, token, scheduled_rotation, advance_minutes, client_as_support
):
    fault = connected.faults.return_error("PATCH", "*")
    advance_minutes(12, scheduled_rotation.secret)
    page = client_as_support.get(f"/rotations/{scheduled_rotation.pk}/").text
    failure = Rotation.objects.get().failure
    assert (failure.reason, failure.status) == ("internal_error", 500)
    assert escape(failure) in page

    fault.clear()
    frozen_clock.shift(RETRY_INTERVAL)
    advance_rotations()

    assert not token.remote.is_active
    assert Rotation.objects.get().failure is None


def test_auto_disable_paused_after_restore(token, scheduled_rotation, advance_minutes, actor):
    Connection.objects.update(timed_steps_paused=True)
    advance_minutes(12, scheduled_rotation.secret)
    assert token.remote.is_active
    [step] = list_pending_steps()
    assert step == PendingRotationStep(RotationStepKind.DISABLE_IDLE, token, idle_seconds=300)
    assert str(step) == f"Disable {token.label} after 5 min idle."

    resume_timed_steps(actor=actor)
    advance_rotations()
    assert not token.remote.is_active


def test_auto_disable_skips_reenabled_token(token, scheduled_rotation, advance_minutes, actor):
    advance_minutes(12, scheduled_rotation.secret)

    services.enable_old_token(rotation=scheduled_rotation, actor=actor)
    advance_minutes(1, scheduled_rotation.secret)

    assert token.remote.is_active


def test_has_migrated_is_false_for_caller_on_both_tokens(frozen_clock, token, rotation, traffic):
    def send_from(address, *tokens):
        for used_token in tokens:
            frozen_clock.shift(1)
            overrides = (
                {"credential": used_token.credential.fingerprint} if used_token != token else {}
            )
            traffic.send_requests(used_token, address=address, **overrides)

    send_from("10.0.0.1", token)
    send_from("10.0.0.2", token, rotation.new)
    send_from("10.0.0.3", token, rotation.new, token, rotation.new)
    traffic.flush_and_ingest()

    callers = list_caller_migrations(rotation)
    assert [caller.has_migrated for caller in callers] == [False, True, False]
