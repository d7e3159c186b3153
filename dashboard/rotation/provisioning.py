"""Provisioning of a rotation's new token: a free slot, and the old token's settings."""

import secrets
from collections.abc import Sequence

from django.db.models import QuerySet

from dashboard.audit.actors import Actor
from dashboard.rotation.errors import (
    RotationSlotRequiredError,
    ScopeRequiredError,
    TokenInRotationError,
)
from dashboard.rotation.models import Rotation
from dashboard.tokens.creation import NewToken, create_token
from dashboard.tokens.errors import InvalidScopeError
from dashboard.tokens.models import Token
from dashboard.tokens.queries import is_at_token_quota
from dashboard.tokens.services import delete_token
from dashboard.tuning.queries import get_max_queue_seconds
from dashboard.tuning.services import inherit_raise, set_smoothing


def list_deletable_tokens(rotated_token: Token) -> QuerySet[Token]:
    """Return the tokens that may be deleted to free a slot for `rotated_token`'s successor."""
    return Token.objects.exclude_deleted().exclude(pk__in=_get_protected_ids(rotated_token))


def check_deletable(token_to_delete: Token | None, *, rotated_token: Token) -> None:
    """Raise `TokenInRotationError` for `rotated_token` or a token of any open rotation."""
    if token_to_delete and token_to_delete.pk in _get_protected_ids(rotated_token):
        raise TokenInRotationError(token=token_to_delete.label)


def ensure_free_slot(*, token_to_delete: Token | None, actor: Actor, reason: str) -> None:
    """Delete `token_to_delete` if no slot is free. The token mirror must be up to date."""
    if token_to_delete and is_at_token_quota():
        delete_token(token=token_to_delete, actor=actor, reason=reason)
    if is_at_token_quota():
        raise RotationSlotRequiredError


def provision_successor(
    rotation: Rotation, *, workflow_ids: Sequence[str] | None, actor: Actor
) -> str:
    """Create `rotation.new` and return its secret. A `workflow_ids` of None inherits the scope."""
    is_active = not (rotation.stays_disabled or rotation.old.is_expired)
    rotation.save_fields(
        new=None, recipient_kind="", delivered_at=None, creation_key=secrets.token_hex()
    )
    if workflow_ids is None:
        created = _create_within_old_scope(rotation, is_active, actor)
    else:
        created = _create_with_scope(rotation, workflow_ids, is_active, actor)
    set_smoothing(token=created.token, seconds=get_max_queue_seconds(rotation.old), actor=actor)
    inherit_raise(old=rotation.old, new=created.token, actor=actor)
    rotation.save_fields(new=created.token, recipient_kind=actor.kind)
    return created.secret


def _get_protected_ids(rotated_token: Token) -> set[int]:
    id_pairs = Rotation.objects.in_progress().values_list("old_id", "new_id")
    return {rotated_token.pk, *(pk for pair in id_pairs for pk in pair if pk)}


def _create_within_old_scope(rotation: Rotation, is_active: bool, actor: Actor) -> NewToken:
    """Start from the full scope on each call: only Nodaro's rejection proves a workflow invalid."""
    rotation.save_fields(rejected_workflow_ids=[])
    while not rotation.needs_scope:
        try:
            return _create_with_scope(rotation, rotation.remaining_workflow_ids, is_active, actor)
        except InvalidScopeError as error:
            rejected_ids = rotation.rejected_workflow_ids + error.workflow_ids
            rotation.save_fields(rejected_workflow_ids=rejected_ids)
    raise ScopeRequiredError(token=rotation.old.label)


def _create_with_scope(
    rotation: Rotation, workflow_ids: Sequence[str], is_active: bool, actor: Actor
) -> NewToken:
    old = rotation.old
    return create_token(
        key=rotation.creation_key,
        name=old.name,
        limit=old.rate_limit,
        workflow_ids=workflow_ids,
        workspace_id=old.workspace_id,
        is_active=is_active,
        expires_at=old.expires_at,
        owner=old.owner,
        note=old.note,
        predecessor=old,
        actor=actor,
        reason=rotation.reason,
    )
