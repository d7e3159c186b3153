"""The rotation state machine: stages, allowed transitions and automatic steps.

    planned:            CREATE -> DELIVER -> MOVE <-> DELETE -> FINISHED
    leak:    CONTAIN -> CREATE -> DELIVER ----------> DELETE -> FINISHED
    undo:    any planned stage, while the old token exists -> UNDO -> UNDONE

Call the steps inside `lock_rotation`. Each is idempotent, so a rotation resumes after a crash.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto

from django.db import transaction
from django.utils import timezone

from dashboard.audit.actors import Actor
from dashboard.core import leases
from dashboard.core.errors import TokendeckError
from dashboard.rotation.access_conflicts import check_access, list_access_conflicts
from dashboard.rotation.audit_actions import RotationAction
from dashboard.rotation.errors import (
    InvalidTransitionError,
    LeakRollbackError,
    RollbackTooLateError,
    ScopeRequiredError,
)
from dashboard.rotation.migration_status import get_last_accepted_at, is_due_for_disabling
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.tokens import mirror
from dashboard.tokens.audit_actions import record_token_action
from dashboard.tokens.errors import TokenDeletedError
from dashboard.tokens.models import Token
from dashboard.tokens.services import delete_token, disable_token, enable_token

type AutomaticStep = Callable[[Rotation, Actor], None]

LEASE_NAME = "rotations"


class Transition(Enum):
    """An operation that a user can request on a rotation."""

    CREATE_SUCCESSOR = auto()
    CONFIRM_DELIVERY = auto()
    SCHEDULE_DISABLE = auto()
    DISABLE_OLD = auto()
    ROLL_BACK = auto()  # Enable the old token again, or undo the whole rotation.
    FINISH = auto()
    FORCE_FINISH = auto()  # Needs no successor, as the old token is leaked or already deleted.


ALLOWED_STAGES = {
    Transition.CREATE_SUCCESSOR: {
        RotationStage.CONTAIN,
        RotationStage.CREATE,
        RotationStage.DELIVER,
        RotationStage.MOVE,
    },
    Transition.CONFIRM_DELIVERY: {RotationStage.DELIVER},
    Transition.SCHEDULE_DISABLE: {RotationStage.CREATE, RotationStage.DELIVER, RotationStage.MOVE},
    Transition.DISABLE_OLD: {RotationStage.DELIVER, RotationStage.MOVE, RotationStage.DELETE},
    Transition.ROLL_BACK: {
        RotationStage.CREATE,
        RotationStage.DELIVER,
        RotationStage.MOVE,
        RotationStage.DELETE,
        RotationStage.UNDO,
    },
    Transition.FINISH: {RotationStage.DELETE, RotationStage.FINISHED},
    Transition.FORCE_FINISH: {
        RotationStage.CONTAIN,
        RotationStage.CREATE,
        RotationStage.DELIVER,
        RotationStage.DELETE,
    },
}


def get_stage(rotation: Rotation) -> RotationStage:
    """Derive the stage from the tokens, so that a change made outside the rotation counts too."""
    if rotation.ended_at:
        return RotationStage.UNDONE if rotation.undo_requested else RotationStage.FINISHED
    if rotation.undo_requested and rotation.can_undo:
        return RotationStage.UNDO
    if rotation.is_leak and rotation.old.is_usable:
        return RotationStage.CONTAIN
    if not rotation.successor:
        return RotationStage.CREATE
    if not rotation.delivered_at:
        return RotationStage.DELIVER
    return RotationStage.MOVE if rotation.old.is_usable else RotationStage.DELETE


def check_transition(rotation: Rotation, transition: Transition) -> None:
    """Raise a `TokendeckError` unless `transition` is allowed in the rotation's current state."""
    if transition is Transition.ROLL_BACK and not rotation.can_undo:
        raise LeakRollbackError if rotation.is_leak else RollbackTooLateError
    if rotation.stage not in ALLOWED_STAGES[transition]:
        raise InvalidTransitionError(stage=rotation.stage.value)


def acquire_rotation_lease(
    *, timeout_seconds: float = mirror.LEASE_TIMEOUT_SECONDS
) -> AbstractContextManager[None]:
    """Acquire the single lease for all rotations, which share slots and can share a token."""
    return leases.hold_lease(LEASE_NAME, timeout_seconds=timeout_seconds)


@contextmanager
def lock_rotation(
    rotation: Rotation, *, timeout_seconds: float = mirror.LEASE_TIMEOUT_SECONDS
) -> Iterator[None]:
    """Hold the rotation lease for the block, and reload `rotation` first."""
    with acquire_rotation_lease(timeout_seconds=timeout_seconds):
        reload_rotation(rotation)
        yield


@contextmanager
def track_failure(rotation: Rotation) -> Iterator[None]:
    """Store an error raised in the block as `rotation.failure`, and clear it on success."""
    try:
        yield
    except ScopeRequiredError:  # Not a failure: `rotation.needs_scope` asks the user for input.
        rotation.save_fields(failure=None, failed_at=None)
        raise
    except TokendeckError as error:
        rotation.save_fields(failure=error, failed_at=timezone.now())
        raise
    if rotation.failure:
        rotation.save_fields(failure=None, failed_at=None)


def reload_rotation(rotation: Rotation) -> None:
    rotation.refresh_from_db(from_queryset=Rotation.objects.select_related("old", "new"))


def sync_rotation(rotation: Rotation) -> None:
    """Fetch the token list from Nodaro, then reload `rotation`."""
    mirror.refresh_tokens()
    reload_rotation(rotation)


def run_due_steps(rotation: Rotation, actor: Actor) -> None:
    while step := get_due_step(rotation):
        step(rotation, actor)


def get_due_step(rotation: Rotation) -> AutomaticStep | None:
    """Return the next step that needs no user input, or None."""
    match rotation.stage:
        case RotationStage.CONTAIN:
            return disable_old_token
        case RotationStage.UNDO:
            return _complete_undo
        case RotationStage.CREATE if _find_created_token(rotation):
            return _delete_new_token  # Its secret was never delivered.
        case RotationStage.DELIVER if rotation.new and get_last_accepted_at(rotation.new):
            return mark_delivered
        case RotationStage.MOVE if _can_disable_automatically(rotation):
            return _disable_if_still_idle
        case RotationStage.DELETE if rotation.old.is_deleted:
            return None if list_access_conflicts(rotation, rotation.new) else mark_finished
        case RotationStage.DELETE if rotation.is_leak:
            return delete_old_token
    return None


@transaction.atomic
def mark_delivered(rotation: Rotation, actor: Actor) -> None:
    assert rotation.new
    # If the leaked token was itself a successor, its rotation continues with this new token.
    delivery = {
        "new": rotation.new,
        "recipient_kind": rotation.recipient_kind,
        "delivered_at": timezone.now(),
    }
    Rotation.objects.in_progress().filter(new=rotation.old).update(**delivery)
    rotation.save_fields(**delivery)
    record_token_action(rotation.new, actor=actor, action=RotationAction.DELIVER)


def disable_old_token(rotation: Rotation, actor: Actor) -> None:
    if rotation.old.is_usable:
        disable_token(token=rotation.old, actor=actor, reason=rotation.reason)
    rotation.save_fields(disable_after=None)


def delete_old_token(rotation: Rotation, actor: Actor, reason: str = "") -> None:
    if not rotation.old.is_deleted:
        delete_token(token=rotation.old, actor=actor, reason=reason or rotation.reason)


def mark_finished(rotation: Rotation, actor: Actor) -> None:
    check_access(rotation, rotation.successor)
    _end_rotation(rotation, actor, RotationAction.FINISH)


def _can_disable_automatically(rotation: Rotation) -> bool:
    return is_due_for_disabling(rotation) and not list_access_conflicts(rotation, rotation.new)


def _disable_if_still_idle(rotation: Rotation, actor: Actor) -> None:
    sync_rotation(rotation)
    if rotation.stage == RotationStage.MOVE and _can_disable_automatically(rotation):
        disable_old_token(rotation, actor)


def _complete_undo(rotation: Rotation, actor: Actor) -> None:
    """Delete the new token only after Nodaro has confirmed that the old one is enabled."""
    sync_rotation(rotation)
    if rotation.old.is_deleted:
        raise TokenDeletedError(token=rotation.old.label)
    if rotation.is_leak:
        return
    check_access(rotation, rotation.old)
    if not rotation.stays_disabled:
        enable_token(token=rotation.old, actor=actor)
    for leak in _list_successor_leaks(rotation):
        _delete_new_token(leak, actor)
        delete_old_token(leak, actor)
        _end_rotation(leak, actor, RotationAction.FINISH)
    reload_rotation(rotation)
    if rotation.is_leak:  # Reported during this step, as a report takes no lease.
        return
    _delete_new_token(rotation, actor)
    check_access(rotation, rotation.old)
    with transaction.atomic():
        Token.objects.select_for_update().get(pk=rotation.old_id)  # A leak report locks it too.
        reload_rotation(rotation)
        if not rotation.is_leak:
            _end_rotation(rotation, actor, RotationAction.UNDONE)


def _list_successor_leaks(rotation: Rotation) -> list[Rotation]:
    """Return the open leak rotations of the tokens that `rotation` added, newest first."""
    successors = [token for token in rotation.old.get_lineage() if token.pk > rotation.old_id]
    return list(
        Rotation.objects.in_progress().filter(is_leak=True, old__in=successors, pk__gt=rotation.pk)
    )


def _delete_new_token(rotation: Rotation, actor: Actor) -> None:
    if token := _find_created_token(rotation):
        delete_token(token=token, actor=actor)


def _find_created_token(rotation: Rotation) -> Token | None:
    """Return the token that this rotation created, even if a crash left `rotation.new` unset."""
    token = rotation.new or Token.objects.filter(creation__key=rotation.creation_key).first()
    return token if token and not token.is_deleted else None


@transaction.atomic
def _end_rotation(rotation: Rotation, actor: Actor, action: RotationAction) -> None:
    record_token_action(rotation.old, actor=actor, action=action)
    rotation.save_fields(ended_at=timezone.now(), undo_requested=action is RotationAction.UNDONE)
