"""Token creation. After any failure, either the secret is returned or the token is deleted."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from django.db import transaction

from dashboard.audit.actors import Actor
from dashboard.audit.services import audit_failures, record_audit_entry
from dashboard.core.errors import TokendeckError
from dashboard.core.fingerprints import load_fingerprint_function
from dashboard.nodaro import schemas
from dashboard.nodaro.api import NodaroApi, TokenChanges
from dashboard.nodaro.errors import NodaroError
from dashboard.tokens import mirror, validation
from dashboard.tokens.audit_actions import TokenAction
from dashboard.tokens.errors import (
    NoFreeSlotError,
    TokenAlreadyCreatedError,
    TokenSettingsMismatchError,
    WorkspaceNotBoundError,
)
from dashboard.tokens.models import Credential, Token, TokenCreation
from dashboard.tokens.orphans import delete_orphans
from dashboard.tokens.queries import is_at_token_quota

MAX_NAME_PREFIX_LENGTH = 30


@dataclass(frozen=True)
class NewToken:
    token: Token
    secret: str = field(repr=False)


def create_token(
    *,
    key: str,
    name: str,
    limit: int = validation.DEFAULT_LIMIT,
    workflow_ids: Sequence[str],
    workspace_id: str = "",
    is_active: bool = True,
    owner: str = "",
    note: str = "",
    expires_at: datetime | None = None,
    predecessor: Token | None = None,
    actor: Actor,
    reason: str = "",
) -> NewToken:
    """Create at most one token per idempotency `key`.

    Empty `workflow_ids` means the whole account. Raise `TokenAlreadyCreatedError`,
    `NoFreeSlotError`, `InvalidScopeError` or another `TokendeckError` on failure. An orphan left by
    a failure or crash is deleted immediately, or else by the next sync or creation.
    """
    validation.validate_change_input(
        key, name, workspace_id, owner, note, *workflow_ids, reason=reason
    )
    # A successor inherits the exact name, even one that Nodaro accepts and `clean_name` does not.
    name = name if predecessor and name == predecessor.name else validation.clean_name(name)
    limit, scope = validation.clean_limit(limit), validation.clean_scope(workflow_ids)
    owner, note = validation.clean_owner(owner), validation.clean_note(note)
    audited_values: dict[str, object] = {"rate_limit": limit, "workflow_ids": scope}
    if expires_at:  # An inherited expiry may pass during the rotation, which must not then fail.
        audited_values["expires_at"] = (
            expires_at if predecessor else validation.clean_expiry(expires_at)
        )
    record_creation = partial(
        record_audit_entry,
        actor=actor,
        action=TokenAction.CREATE,
        new=audited_values,
        reason=reason,
    )

    with (
        audit_failures(partial(record_creation, subject_label=name)),
        mirror.acquire_tokens_lease() as api,
    ):
        if existing := Token.objects.filter(creation__key=key).first():
            raise TokenAlreadyCreatedError(token_id=existing.pk, token=existing.label)
        _require_free_slot(api)
        creation = TokenCreation.objects.create(
            key=key, marker=f"[tokendeck {secrets.token_hex(8)}]"
        )
        try:
            created = _create_with_marker(api, creation, name, limit, scope)
            finalized = _finalize_token(api, created, name, limit, scope, workspace_id, is_active)
        except NodaroError, TokendeckError:
            with suppress(NodaroError):
                delete_orphans(api, api.list_tokens())
            raise
        with transaction.atomic():
            token = mirror.insert_token(
                finalized, owner=owner, note=note, expires_at=expires_at, predecessor=predecessor
            )
            creation.token = token
            creation.save()
            fingerprint = load_fingerprint_function()(created.secret.encode())
            Credential.objects.create(fingerprint=fingerprint, token=token)
            record_creation(subject_id=token.nodaro_id, subject_label=token.label)
    return NewToken(token, created.secret)


def _require_free_slot(api: NodaroApi) -> None:
    remote_tokens = api.list_tokens()
    mirror.store_token_list(remote_tokens)
    delete_orphans(api, remote_tokens)
    if is_at_token_quota():
        raise NoFreeSlotError


def _create_with_marker(
    api: NodaroApi, creation: TokenCreation, name: str, limit: int, scope: list[str]
) -> schemas.CreatedToken:
    with validation.convert_scope_rejection(scope):
        created = api.create_token(
            name=f"{name[:MAX_NAME_PREFIX_LENGTH]} {creation.marker}",
            rate_limit=limit,
            workflow_ids=scope,
        )
    creation.nodaro_id = created.id
    creation.save()
    return created


def _finalize_token(
    api: NodaroApi,
    created: schemas.NodaroToken,
    name: str,
    limit: int,
    scope: list[str],
    workspace_id: str,
    is_active: bool,
) -> schemas.NodaroToken:
    """Remove the name marker, bind the workspace and verify the returned settings.

    The create endpoint can neither bind a workspace nor disable the token.
    """
    changes = TokenChanges(name=name)
    if workspace_id:
        changes["workspace_id"] = workspace_id
    if not is_active:
        changes["is_active"] = False
    finalized = api.update_token(created.id, **changes)
    if mirror.get_remote_value(finalized, "workspace_id") != workspace_id:
        raise WorkspaceNotBoundError
    if (finalized.name, finalized.rate_limit, set(finalized.workflow_ids), finalized.is_active) != (
        name,
        limit,
        set(scope),
        is_active,
    ):
        raise TokenSettingsMismatchError
    return finalized
