from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection

from dashboard.account.errors import NodaroCallError
from dashboard.audit.actors import Actor
from dashboard.core.errors import TokendeckError
from dashboard.rotation import errors, services
from dashboard.rotation.jobs import RETRY_INTERVAL, advance_rotations
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.services import reveal_successor
from dashboard.rotation.state_machine import reload_rotation
from dashboard.tokens.errors import TokenDeletedError, WorkspaceNotBoundError
from dashboard.tokens.queries import get_token_audit_entries
from dashboard.tokens.services import delete_token, set_owner_and_note
from dashboard.tuning.queries import get_active_raise, get_max_queue_seconds
from dashboard.tuning.services import end_raise, set_limit, set_smoothing

WORKSPACE = "00000000-0000-4000-8000-000000000001"


def test_successor_inherits_settings_and_audit_history(connected, add_token, rotate_token, actor):
    scope = [workflow.id for workflow in connected.workflows[:2]]
    token = add_token("checkout", rate_limit=77, workflow_ids=scope, workspace_id=WORKSPACE)
    set_owner_and_note(token=token, owner="Payments", note="The shop", actor=actor)
    set_smoothing(token=token, seconds=50, actor=actor)

    rotation = rotate_token(token)
    services.disable_old_token(rotation=rotation, actor=actor)
    services.finish_rotation(rotation=rotation, actor=actor)

    [remote] = connected.tokens.values()
    new = rotation.new
    assert (remote.secret, remote.name, remote.rate_limit) == (rotation.secret, "checkout", 77)
    assert (remote.workflow_ids, remote.workspace_id) == (scope, WORKSPACE)
    assert (new.owner, new.note, get_max_queue_seconds(new)) == ("Payments", "The shop", 50)
    assert rotation.stage == RotationStage.FINISHED
    assert [entry.action for entry in get_token_audit_entries(new.get_lineage())][::-1][3:] == [
        *("rotation.start", "token.create", "token.smoothing", "rotation.deliver"),
        *("token.disable", "token.delete", "rotation.finish"),
    ]


def test_successor_inherits_temporary_raise(
    frozen_clock, connected, token, rotate_token, actor, client_as_support
):
    set_limit(token=token, limit=120, minutes=60, actor=actor)
    frozen_clock.shift(1800)

    rotation = rotate_token(token)
    remote = connected.tokens[rotation.new.nodaro_id]
    assert remote.rate_limit == 120
    assert get_active_raise(rotation.new).ends_at == get_active_raise(token).ends_at
    assert "120/min until" in client_as_support.get(f"/rotations/{rotation.pk}/").text

    frozen_clock.shift(1800)
    end_raise(rotation.new)
    assert remote.rate_limit == 30


@pytest.mark.parametrize("disabled", [False, True])
def test_undo_keeps_old_token_active_and_frees_slot(connected, token, rotation, actor, disabled):
    if disabled:
        services.disable_old_token(rotation=rotation, actor=actor)

    services.undo_rotation(rotation=rotation, actor=actor)

    assert list(connected.tokens.values()) == [token.remote]
    assert token.remote.is_active
    assert rotation.stage == RotationStage.UNDONE
    for step in (services.disable_old_token, services.finish_rotation):
        with pytest.raises(errors.InvalidTransitionError) as raised:
            step(rotation=rotation, actor=actor)
        assert raised.value.stage == RotationStage.UNDONE


def test_undo_resumes_in_background_after_failure(frozen_clock, connected, token, rotation, actor):
    services.disable_old_token(rotation=rotation, actor=actor)
    connected.faults.return_error("DELETE", "*", times=1)
    with pytest.raises(TokendeckError):
        services.undo_rotation(rotation=rotation, actor=actor)

    frozen_clock.shift(RETRY_INTERVAL)
    advance_rotations()

    assert list(connected.tokens.values()) == [token.remote]
    assert not Rotation.objects.in_progress()


def test_undo_keeps_new_token_when_old_token_deleted(connected, token, rotation, actor):
    connected.delete_token(token.remote)

    with pytest.raises(TokenDeletedError):
        services.undo_rotation(rotation=rotation, actor=actor)

    assert connected.authenticate_token(rotation.secret)


@pytest.mark.parametrize("step", [services.disable_old_token, services.finish_rotation])
@pytest.mark.parametrize("successor_state", ["deleted", "disabled"])
def test_old_token_kept_when_successor_revoked(
    connected, token, rotation, actor, step, successor_state
):
    new = connected.tokens[rotation.new.nodaro_id]
    if successor_state == "deleted":
        connected.delete_token(new)
        expected_error = errors.SecretNotDeliveredError
    else:
        connected.update_token(new, is_active=False)
        expected_error = errors.SuccessorDisabledError

    with pytest.raises(expected_error):
        step(rotation=rotation, actor=actor)

    assert connected.authenticate_token(token.remote.secret)


def test_finish_rotation_rejects_active_old_token(connected, token, rotation, actor):
    with pytest.raises(errors.InvalidTransitionError) as raised:
        services.finish_rotation(rotation=rotation, actor=actor)

    assert raised.value.stage == RotationStage.MOVE
    assert connected.authenticate_token(token.remote.secret)


def test_deleting_old_token_finishes_rotation(token, rotation, actor):
    delete_token(token=token, actor=actor)

    advance_rotations()

    assert Rotation.objects.get().stage == RotationStage.FINISHED


def test_start_rotation_rejects_disabled_token(connected, add_token, actor):
    with pytest.raises(errors.DisabledTokenRotationError):
        services.start_rotation(token=add_token("paused", is_active=False), actor=actor)

    assert not Rotation.objects.exists()


def test_start_rotation_at_quota_requires_token_to_delete(connected, token, fill_slots, actor):
    unused_token = fill_slots()
    with pytest.raises(errors.RotationSlotRequiredError):
        services.start_rotation(token=token, actor=actor)
    assert not Rotation.objects.exists()
    assert len(connected.tokens) == 10

    rotation = services.start_rotation(token=token, token_to_delete=unused_token, actor=actor)

    assert connected.authenticate_token(reveal_successor(rotation=rotation, actor=actor))
    assert unused_token.nodaro_id not in connected.tokens


def test_start_rotation_keeps_token_to_delete_when_slot_is_free(connected, token, add_token, actor):
    unused_token = add_token("unused")

    services.start_rotation(token=token, token_to_delete=unused_token, actor=actor)

    assert unused_token.nodaro_id in connected.tokens


def test_successor_scope_excludes_deleted_workflows(connected, add_token, rotate_token):
    valid_workflow, deleted_workflow, _ = connected.workflows
    token = add_token("checkout", workflow_ids=[valid_workflow.id, deleted_workflow.id])
    connected.delete_workflow(deleted_workflow)

    rotation = rotate_token(token)

    assert connected.authenticate_token(rotation.secret).workflow_ids == [valid_workflow.id]
    assert rotation.rejected_workflow_ids == [deleted_workflow.id]


def test_reveal_successor_requires_scope_when_no_workflow_remains(connected, add_token, actor):
    deleted_workflow, other_workflow, _ = connected.workflows
    token = add_token("checkout", workflow_ids=[deleted_workflow.id])
    connected.delete_workflow(deleted_workflow)
    rotation = services.start_rotation(token=token, actor=actor)

    with pytest.raises(errors.ScopeRequiredError):
        reveal_successor(rotation=rotation, actor=actor)
    assert len(connected.tokens) == 1

    secret = reveal_successor(rotation=rotation, workflow_ids=[other_workflow.id], actor=actor)
    assert connected.authenticate_token(secret).workflow_ids == [other_workflow.id]


def test_reveal_successor_fails_when_workspace_not_bound(connected, add_token, actor):
    token = add_token("checkout", workspace_id=WORKSPACE)
    rotation = services.start_rotation(token=token, actor=actor)
    connected.faults.ignore_patch()

    with pytest.raises(WorkspaceNotBoundError):
        reveal_successor(rotation=rotation, actor=actor)

    assert list(connected.tokens.values()) == [token.remote]


def test_reveal_successor_retries_use_one_slot(connected, token, actor):
    same_name_token = connected.add_token("checkout")
    rotation = services.start_rotation(token=token, actor=actor)
    connected.faults.lose_response("POST", "/v1/api-tokens", times=1)
    with pytest.raises(NodaroCallError):
        reveal_successor(rotation=rotation, actor=actor)
    assert rotation.failure.reason == "no_answer"

    secret = reveal_successor(rotation=rotation, actor=actor)
    with pytest.raises(errors.AlreadyRotatingError):
        reveal_successor(rotation=rotation, actor=actor)

    secrets = {remote.secret for remote in connected.tokens.values() if remote.is_active}
    assert secrets == {token.remote.secret, same_name_token.secret, secret}
    assert not rotation.failure


def test_reveal_successor_replaces_only_unused_secret(connected, token, actor):
    rotation = services.start_rotation(token=token, actor=actor)
    lost_secret = reveal_successor(rotation=rotation, actor=actor)
    first_token_id = rotation.new.pk

    secret = reveal_successor(rotation=rotation, replaced_token_id=first_token_id, actor=actor)

    assert not connected.authenticate_token(lost_secret)
    with pytest.raises(errors.SuccessorDeletedError):
        services.confirm_delivery(rotation=rotation, expected_token_id=first_token_id, actor=actor)
    assert connected.authenticate_token(secret)
    with pytest.raises(errors.SuccessorInUseError):
        reveal_successor(rotation=rotation, replaced_token_id=rotation.new.pk, actor=actor)


def test_first_use_confirms_delivery(frozen_clock, connected, token, actor, traffic):
    rotation = services.start_rotation(token=token, actor=actor)
    reveal_successor(rotation=rotation, actor=actor)
    frozen_clock.shift(3600)
    advance_rotations()
    reload_rotation(rotation)
    assert rotation.stage == RotationStage.DELIVER

    traffic.send_requests(rotation.new, credential=rotation.new.credential.fingerprint)
    traffic.flush_and_ingest()
    advance_rotations()

    assert Rotation.objects.get().stage == RotationStage.MOVE


@pytest.mark.postgresql
def test_concurrent_rotations_create_one_successor(connected, token):
    def rotate_as(name):
        actor = Actor("person", name)
        with closing(connection):
            try:
                rotation = services.start_rotation(token=token, actor=actor)
            except errors.AlreadyRotatingError:
                return None
            return reveal_successor(rotation=rotation, actor=actor)

    with ThreadPoolExecutor() as pool:
        secrets = list(pool.map(rotate_as, ["a@example.com", "b@example.com", "c@example.com"]))

    assert secrets.count(None) == 2
    assert len(connected.tokens) == 2
