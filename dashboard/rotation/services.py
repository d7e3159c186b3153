"""The audited operations on a rotation."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from dashboard.audit.actors import Actor
from dashboard.core.leases import LeaseUnavailableError, require_held_leases
from dashboard.core.periods import DAY, MINUTE
from dashboard.rotation import access_conflicts, containment, errors, provisioning, state_machine
from dashboard.rotation.audit_actions import RotationAction
from dashboard.rotation.migration_status import get_last_accepted_at
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.state_machine import (
    Transition,
    acquire_rotation_lease,
    check_transition,
    get_due_step,
    lock_rotation,
    reload_rotation,
    run_due_steps,
    sync_rotation,
    track_failure,
)
from dashboard.tokens.audit_actions import record_token_action
from dashboard.tokens.errors import TokenDeletedError, TokenExpiredError
from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Token
from dashboard.tokens.services import enable_token
from dashboard.tokens.validation import validate_change_input

MIN_IDLE_SECONDS = 5 * MINUTE
MAX_IDLE_SECONDS = 7 * DAY


def start_rotation(
    *, token: Token, token_to_delete: Token | None = None, actor: Actor, reason: str = ""
) -> Rotation:
    """Store a planned rotation. If no slot is free, delete `token_to_delete` or change nothing."""
    validate_change_input(reason=reason)
    with acquire_rotation_lease():
        _require_not_rotating(token)
        provisioning.check_deletable(token_to_delete, rotated_token=token)
        refresh_tokens()
        _require_existing(token)
        if not token.is_active:
            raise errors.DisabledTokenRotationError(token=token.label)
        provisioning.ensure_free_slot(token_to_delete=token_to_delete, actor=actor, reason=reason)
        with transaction.atomic():
            # A leak report takes no lease, so one may have been stored since the first check.
            token.refresh_from_db(from_queryset=Token.objects.select_for_update())
            _require_not_rotating(token)
            rotation = Rotation.objects.create_for_token(token, actor, reason)
            record_token_action(token, actor=actor, action=RotationAction.START, reason=reason)
    return rotation


def report_leak(*, token: Token, actor: Actor, reason: str = "") -> Rotation:
    """Disable the token. The report is stored first, so a failure is retried in the background.

    A planned rotation of the token becomes a leak rotation, and keeps its successor. Neither
    the report nor the disable waits for a lease.
    """
    validate_change_input(reason=reason)
    rotation, disable_error = containment.contain_leak(token, actor, reason)
    if isinstance(disable_error, errors.LeakNotRecordedError):
        raise disable_error
    if disable_error or get_due_step(rotation):
        try:
            with lock_rotation(rotation, timeout_seconds=0), track_failure(rotation):
                sync_rotation(rotation)
                run_due_steps(rotation, actor)
        except LeaseUnavailableError:  # The background job runs the remaining steps.
            if disable_error:
                rotation.save_fields(failure=disable_error, failed_at=timezone.now())
                raise disable_error from None
    return rotation


def reveal_successor(
    *,
    rotation: Rotation,
    replaced_token_id: int | None = None,
    workflow_ids: Sequence[str] | None = None,
    token_to_delete: Token | None = None,
    actor: Actor,
) -> str:
    """Create the new token and return its secret. `confirm_delivery` or first use confirms it.

    `replaced_token_id` is the primary key of a successor whose secret was lost. `workflow_ids` is
    accepted only after `ScopeRequiredError`. `token_to_delete` is deleted only if no slot is free.
    """
    with lock_rotation(rotation):
        if rotation.successor and rotation.successor.pk != replaced_token_id:
            raise errors.AlreadyRotatingError.from_rotation(rotation)
        if workflow_ids is not None and not rotation.needs_scope:
            raise errors.ScopeOverrideError(token=rotation.old.label)
        provisioning.check_deletable(token_to_delete, rotated_token=rotation.old)
        return _create_successor(
            rotation, actor, workflow_ids=workflow_ids, token_to_delete=token_to_delete
        )


def deliver_successor(
    *, rotation: Rotation, write_secret: Callable[[str], object], actor: Actor
) -> None:
    """Create the new token and call `write_secret` with its secret. On `OSError`, delete it."""
    with lock_rotation(rotation):
        # A command confirms while it holds the lease, so an unconfirmed delivery means it crashed.
        was_abandoned = (
            rotation.stage == RotationStage.DELIVER and rotation.recipient_kind == "command"
        )
        if rotation.successor and not was_abandoned:
            raise errors.AlreadyRotatingError.from_rotation(rotation)
        secret = _create_successor(rotation, actor)
        with track_failure(rotation):
            require_held_leases()
            try:
                write_secret(secret)
            except OSError as error:
                rotation.save_fields(recipient_kind="")
                run_due_steps(rotation, actor)
                raise errors.SecretWriteError(cause=error.strerror) from error
        state_machine.mark_delivered(rotation, actor)


def confirm_delivery(*, rotation: Rotation, expected_token_id: int, actor: Actor) -> None:
    """Record that the user stored the secret, if the successor is still `expected_token_id`."""
    with lock_rotation(rotation):
        if not rotation.new or rotation.new.pk != expected_token_id or rotation.new.is_deleted:
            raise errors.SuccessorDeletedError
        if not rotation.delivered_at:
            check_transition(rotation, Transition.CONFIRM_DELIVERY)
            state_machine.mark_delivered(rotation, actor)
        with track_failure(rotation):
            run_due_steps(rotation, actor)


def schedule_disable(*, rotation: Rotation, idle_timeout: timedelta | None, actor: Actor) -> None:
    """Set how long the old token must be idle before it is disabled. None turns that off."""
    if (
        idle_timeout is not None
        and not MIN_IDLE_SECONDS <= idle_timeout.total_seconds() <= MAX_IDLE_SECONDS
    ):
        raise errors.InvalidIdleTimeoutError(
            min_seconds=MIN_IDLE_SECONDS, max_seconds=MAX_IDLE_SECONDS
        )
    with lock_rotation(rotation), transaction.atomic():
        check_transition(rotation, Transition.SCHEDULE_DISABLE)
        if idle_timeout == rotation.disable_after:
            return
        old, new = _to_seconds(rotation.disable_after), _to_seconds(idle_timeout)
        rotation.save_fields(disable_after=idle_timeout, failure=None, failed_at=None)
        record_token_action(
            rotation.old, actor=actor, action=RotationAction.SCHEDULE, old=old, new=new
        )


def disable_old_token(*, rotation: Rotation, actor: Actor) -> None:
    with lock_rotation(rotation):
        check_transition(rotation, Transition.DISABLE_OLD)
        with track_failure(rotation):
            _require_working_successor(rotation, actor)
            state_machine.disable_old_token(rotation, actor)


def enable_old_token(*, rotation: Rotation, actor: Actor) -> None:
    """Enable the old token again, for a caller that has not migrated. Both tokens then work."""
    with lock_rotation(rotation):
        check_transition(rotation, Transition.ROLL_BACK)
        with track_failure(rotation):
            enable_token(token=rotation.old, actor=actor)


def finish_rotation(*, rotation: Rotation, actor: Actor, reason: str = "") -> None:
    """Delete the disabled old token. A leaked token may be deleted without a successor."""
    validate_change_input(reason=reason)
    with lock_rotation(rotation):
        if rotation.ended_at:
            check_transition(rotation, Transition.FINISH)
            return
        with track_failure(rotation):
            if rotation.can_undo:
                _require_working_successor(rotation, actor)
                check_transition(rotation, Transition.FINISH)
                access_conflicts.check_access(rotation, rotation.successor)
            else:
                check_transition(rotation, Transition.FORCE_FINISH)
            state_machine.delete_old_token(rotation, actor, reason)
            run_due_steps(rotation, actor)
            if not rotation.ended_at:
                state_machine.mark_finished(rotation, actor)


def undo_rotation(*, rotation: Rotation, actor: Actor, reason: str = "") -> None:
    """Restore the old token and delete the new one. A failure is retried in the background."""
    validate_change_input(reason=reason)
    with lock_rotation(rotation):
        check_transition(rotation, Transition.ROLL_BACK)
        access_conflicts.check_access(rotation, rotation.old)
        if rotation.old.expires_at and rotation.old.is_expired and not rotation.stays_disabled:
            raise TokenExpiredError(expires_at=rotation.old.expires_at)
        with transaction.atomic():
            rotation.save_fields(undo_requested=True)
            record_token_action(
                rotation.old, actor=actor, action=RotationAction.UNDO, reason=reason
            )
        with track_failure(rotation):
            run_due_steps(rotation, actor)


def resolve_access_conflicts(
    *, rotation: Rotation, token_id: int, keep: bool, expected_version: str, actor: Actor
) -> None:
    """Narrow token `token_id` to the last chosen settings, or `keep` its wider ones.

    Raise `AccessChangedError` if the conflicts are no longer those of `expected_version`.
    """
    with lock_rotation(rotation), track_failure(rotation):
        sync_rotation(rotation)
        token = rotation.old if token_id == rotation.old_id else rotation.successor
        if token and (conflicts := access_conflicts.list_access_conflicts(rotation, token)):
            if (token.pk, access_conflicts.compute_conflicts_version(conflicts)) != (
                token_id,
                expected_version,
            ):
                raise errors.AccessChangedError
            if keep:
                settings = [conflict.setting for conflict in conflicts]
                record_token_action(
                    token, actor=actor, action=RotationAction.KEEP_ACCESS, new=settings
                )
            else:
                for conflict in conflicts:
                    access_conflicts.apply_chosen_value(conflict, rotation, actor)
            reload_rotation(rotation)
        run_due_steps(rotation, actor)


def _require_not_rotating(token: Token) -> None:
    if current := Rotation.objects.in_progress().for_tokens(token).first():
        raise errors.AlreadyRotatingError.from_rotation(current)


def _create_successor(
    rotation: Rotation,
    actor: Actor,
    *,
    workflow_ids: Sequence[str] | None = None,
    token_to_delete: Token | None = None,
) -> str:
    check_transition(rotation, Transition.CREATE_SUCCESSOR)
    with track_failure(rotation):
        sync_rotation(rotation)
        _discard_successor(rotation)
        run_due_steps(rotation, actor)
        if rotation.is_leak and not rotation.old.is_deleted:
            token_to_delete = rotation.old
        provisioning.ensure_free_slot(
            token_to_delete=token_to_delete, actor=actor, reason=rotation.reason
        )
        return provisioning.provision_successor(rotation, workflow_ids=workflow_ids, actor=actor)


def _discard_successor(rotation: Rotation) -> None:
    """Mark an unused successor as undelivered, so that the next automatic step deletes it."""
    if not rotation.successor:
        return
    if get_last_accepted_at(rotation.successor):
        raise errors.SuccessorInUseError
    rotation.save_fields(recipient_kind="", delivered_at=None)


def _to_seconds(duration: timedelta | None) -> int:
    return int(duration.total_seconds()) if duration else 0


def _require_existing(token: Token) -> None:
    token.refresh_from_db()
    if token.is_deleted:
        raise TokenDeletedError(token=token.label)


def _require_working_successor(rotation: Rotation, actor: Actor) -> None:
    sync_rotation(rotation)
    run_due_steps(rotation, actor)
    if not (rotation.successor and rotation.delivered_at):
        raise errors.SecretNotDeliveredError
    if not rotation.successor.is_usable:
        raise errors.SuccessorDisabledError
