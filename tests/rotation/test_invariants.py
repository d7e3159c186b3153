"""Rules that the service functions enforce, whichever entry point calls them."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from dashboard.core.errors import TokendeckError
from dashboard.rotation import errors, services
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.tokens.errors import NullCharacterError, ReasonTooLongError
from dashboard.tokens.models import Token
from dashboard.tokens.services import delete_token


@pytest.fixture(params=["rotated", "other_old", "other_new"])
def protected_token(request, token, add_token, rotate_token):
    """Return the token being rotated, or either token of another open rotation."""
    other = rotate_token(add_token("reports"))
    return {"rotated": token, "other_old": other.old, "other_new": other.new}[request.param]


def test_start_rotation_rejects_protected_token_to_delete(
    connected, token, protected_token, fill_slots, actor
):
    fill_slots()

    with pytest.raises(errors.TokenInRotationError) as raised:
        services.start_rotation(token=token, token_to_delete=protected_token, actor=actor)

    assert raised.value.token == protected_token.label
    assert len(connected.tokens) == 10
    assert not Rotation.objects.for_tokens(token).exists()


def test_reveal_successor_rejects_protected_token_to_delete(
    connected, token, protected_token, fill_slots, actor
):
    rotation = services.start_rotation(token=token, actor=actor)
    unused_token = fill_slots()
    expected_ids = set(connected.tokens)

    with pytest.raises(errors.TokenInRotationError):
        services.reveal_successor(rotation=rotation, token_to_delete=protected_token, actor=actor)
    assert set(connected.tokens) == expected_ids

    services.reveal_successor(rotation=rotation, token_to_delete=unused_token, actor=actor)
    assert expected_ids - set(connected.tokens) == {unused_token.nodaro_id}


def test_start_rotation_requires_slot_when_token_to_delete_is_already_deleted(
    token, add_token, fill_slots, actor
):
    deleted_token = add_token("retired")
    delete_token(token=deleted_token, actor=actor)
    fill_slots()

    with pytest.raises(errors.RotationSlotRequiredError):
        services.start_rotation(token=token, token_to_delete=deleted_token, actor=actor)

    assert not Rotation.objects.exists()


def test_reveal_successor_rejects_scope_when_old_scope_is_valid(connected, add_token, actor):
    token = add_token("checkout", workflow_ids=[connected.workflows[0].id])
    rotation = services.start_rotation(token=token, actor=actor)

    with pytest.raises(errors.ScopeOverrideError):
        services.reveal_successor(rotation=rotation, workflow_ids=[], actor=actor)

    assert list(connected.tokens.values()) == [token.remote]


@pytest.mark.parametrize("seconds", [-300, 0, 299, 7 * 86_400 + 1])
def test_schedule_disable_rejects_idle_timeout_out_of_range(rotation, actor, seconds):
    with pytest.raises(errors.InvalidIdleTimeoutError):
        services.schedule_disable(
            rotation=rotation, idle_timeout=timedelta(seconds=seconds), actor=actor
        )

    assert Rotation.objects.get().disable_after is None


def test_report_leak_marks_token_leaked_during_outage(frozen_clock, connected, token, actor):
    connected.stop()

    with pytest.raises(TokendeckError):
        services.report_leak(token=token, actor=actor)

    rotation = Rotation.objects.get()
    assert rotation.stage == RotationStage.CONTAIN
    assert rotation.old.leaked_at == rotation.started_at


def test_migration_backfills_leaked_at_for_leak_rotations_only(token, add_token):
    leak = Rotation.objects.create(old=token, is_leak=True)
    planned = Rotation.objects.create(old=add_token("reports"))
    migration = import_module("dashboard.rotation.migrations.0003_backfill_leaked_at")

    migration.backfill_leaked_at(apps, connection.schema_editor())

    assert dict(Token.objects.values_list("pk", "leaked_at")) == {
        token.pk: leak.started_at,
        planned.old_id: None,
    }


@pytest.mark.parametrize(
    ("reason", "expected_error"), [("x" * 501, ReasonTooLongError), ("a\0b", NullCharacterError)]
)
def test_services_reject_invalid_reason_before_any_change(
    connected, rotation, add_token, actor, reason, expected_error
):
    other_token = add_token("reports")
    connected.calls.clear()

    for start in (services.start_rotation, services.report_leak):
        with pytest.raises(expected_error):
            start(token=other_token, actor=actor, reason=reason)
    for end in (services.finish_rotation, services.undo_rotation):
        with pytest.raises(expected_error):
            end(rotation=rotation, actor=actor, reason=reason)

    assert connected.calls == []
    assert Rotation.objects.get().stage == RotationStage.MOVE


def test_migration_truncates_long_reason_so_leak_is_contained(token, actor):
    Rotation.objects.create(old=token, is_leak=True, reason="é" * 501)
    migration = import_module("dashboard.rotation.migrations.0004_truncate_reasons")

    migration.truncate_reasons(apps, connection.schema_editor())
    rotation = services.report_leak(token=token, actor=actor)

    assert rotation.reason == "é" * 500
    assert not token.remote.is_active
