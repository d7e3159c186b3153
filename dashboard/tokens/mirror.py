"""The local mirror of Nodaro's tokens. Every difference found is stored and audited."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from dashboard.account.client import get_connected_api
from dashboard.account.errors import convert_nodaro_errors
from dashboard.account.models import Connection
from dashboard.audit.actors import NODARO_ACTOR, Actor
from dashboard.audit.redaction import redact_secrets
from dashboard.core import leases
from dashboard.nodaro import schemas
from dashboard.nodaro.api import NodaroApi
from dashboard.tokens.audit_actions import TokenAction, record_field_change, record_token_action
from dashboard.tokens.models import LimitChange, Token, Workflow, are_values_equal
from dashboard.tokens.orphans import delete_orphans, find_orphans
from dashboard.tokens.unconfirmed import resolve_change_author

TOKENS_LEASE = "tokens"
LEASE_TIMEOUT_SECONDS = 20
EDITABLE_FIELDS = ("name", "rate_limit", "workflow_ids", "workspace_id", "is_active")
SYNCED_FIELDS = (
    *EDITABLE_FIELDS,
    "last_used_at",
    "changed_at",
    "disabled_at",
    "deleted_at",
    "pending_change",
)

_lease_acquired_at: ContextVar[datetime | None] = ContextVar("lease_acquired_at", default=None)


@contextmanager
def acquire_tokens_lease() -> Iterator[NodaroApi]:
    """Serialize token changes across processes. A failed call raises `NodaroCallError`."""
    with (
        convert_nodaro_errors(),
        leases.hold_lease(TOKENS_LEASE, timeout_seconds=LEASE_TIMEOUT_SECONDS),
        _lease_acquired_at.set(timezone.now()),
    ):
        yield _require_leases_per_call(get_connected_api())


def refresh_tokens() -> None:
    """Sync the mirror immediately, for an operation that requires current data."""
    with acquire_tokens_lease() as api:
        store_token_list(api.list_tokens())


def sync_tokens(api: NodaroApi) -> None:
    """Sync in the background, without holding the lease during the list call.

    Discard the result if a token change ran concurrently.
    """
    before = _take_snapshot()
    remote_tokens = api.list_tokens()
    with suppress(leases.LeaseUnavailableError), leases.hold_lease(TOKENS_LEASE):
        # After a concurrent change, the response may be older than the stored state.
        if _take_snapshot() == before:
            store_token_list(remote_tokens)
            delete_orphans(_require_leases_per_call(api), remote_tokens)


def sync_workflows(api: NodaroApi) -> None:
    names = {workflow.id: workflow.name for workflow in api.list_workflows()}
    listed_workflows = Workflow.objects.filter(is_listed=True)
    if names == dict(listed_workflows.values_list("nodaro_id", "name")):
        return
    with transaction.atomic():
        listed_workflows.update(is_listed=False)
        Workflow.objects.bulk_create(
            [Workflow(nodaro_id=nodaro_id, name=name) for nodaro_id, name in names.items()],
            update_conflicts=True,
            unique_fields=["nodaro_id"],
            update_fields=["name", "is_listed"],
        )


@transaction.atomic
def store_token_list(remote_tokens: Sequence[schemas.NodaroToken]) -> None:
    stored_tokens = {token.nodaro_id: token for token in Token.objects.all()}
    is_first_sync = not stored_tokens
    orphans = find_orphans(remote_tokens)
    for remote in reversed(remote_tokens):
        if token := stored_tokens.pop(remote.id, None):
            store_token(token, remote)
        elif remote not in orphans:
            token = insert_token(remote)
            connected_at = Connection.get_current().connected_at
            if not is_first_sync or (connected_at and token.created_at > connected_at):
                record_token_action(token, actor=NODARO_ACTOR, action=TokenAction.CREATE)
    for token in stored_tokens.values():
        if not token.is_deleted:
            store_deletion(token)


def insert_token(remote: schemas.NodaroToken, **local_fields: object) -> Token:
    return Token.objects.create(
        nodaro_id=remote.id,
        prefix=remote.prefix,
        created_at=remote.created_at,
        last_used_at=remote.last_used_at,
        disabled_at=None if remote.is_active else timezone.now(),
        **{field: get_remote_value(remote, field) for field in EDITABLE_FIELDS},
        **local_fields,
    )


def set_pending_change(token: Token, field: str, new: object, *, actor: Actor, reason: str) -> None:
    """Store the intended change, so that it is attributed to `actor` even after a crash.

    The attribution applies if the next response from Nodaro shows the change.
    """
    token.pending_change = {
        "field": field,
        "new": new,
        "actor": asdict(actor),
        "reason": redact_secrets(reason),
    }
    token.save(update_fields=["pending_change"])


def clear_pending_change(token: Token) -> None:
    token.pending_change = None
    token.save(update_fields=["pending_change"])


@transaction.atomic
def store_token(token: Token, remote: schemas.NodaroToken) -> None:
    before = {field: getattr(token, field) for field in SYNCED_FIELDS}
    for field in EDITABLE_FIELDS:
        new = get_remote_value(remote, field)
        if field == "is_active" and _was_contained_during_lease(token):
            continue
        if not are_values_equal(new, before[field]):
            _apply_field_change(token, field, new)
    token.last_used_at = remote.last_used_at or token.last_used_at
    token.deleted_at = token.pending_change = None
    token.save(
        update_fields=[field for field in SYNCED_FIELDS if getattr(token, field) != before[field]]
    )


@transaction.atomic
def store_deletion(token: Token) -> None:
    actor, reason = resolve_change_author(token, "is_deleted", True)
    record_token_action(token, actor=actor, action=TokenAction.DELETE, reason=reason)
    token.deleted_at = token.changed_at = timezone.now()
    token.pending_change = None
    token.save(update_fields=["deleted_at", "changed_at", "pending_change"])


def get_remote_value(remote: schemas.NodaroToken, field: str) -> Any:
    """Return `field` of `remote` as the mirror stores it, with None as an empty string."""
    value = getattr(remote, field)
    return "" if value is None else value


def _require_leases_per_call(api: NodaroApi) -> NodaroApi:
    """Return a copy of `api` that raises `LeaseLostError` instead of calling without its leases."""

    def get_access_token(*, rejected: str | None = None) -> str:
        jwt = api.access_token(rejected=rejected)
        leases.require_held_leases()
        return jwt

    return replace(api, access_token=get_access_token)


def _was_contained_during_lease(token: Token) -> bool:
    """Return True if a leak's disable, which takes no lease, may postdate the holder's response."""
    acquired_at = _lease_acquired_at.get()
    return bool(
        token.leaked_at and token.disabled_at and acquired_at and token.disabled_at > acquired_at
    )


def _apply_field_change(token: Token, field: str, new: Any) -> None:
    actor, reason = resolve_change_author(token, field, new)
    record_field_change(token, field, new, actor=actor, reason=reason)
    if field == "rate_limit":
        LimitChange.objects.create(
            token=token, old=token.rate_limit, new=new, actor_kind=actor.kind, actor_name=actor.name
        )
    if field == "is_active":
        token.disabled_at = None if new else timezone.now()
    if field != "name":
        token.changed_at = timezone.now()
    setattr(token, field, new)


def _take_snapshot() -> list[tuple[object, ...]]:
    return list(Token.objects.values_list("pk", *SYNCED_FIELDS))
