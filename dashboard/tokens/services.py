"""Service functions that change an existing token.

Each returns once Nodaro has confirmed the change, with `token` updated, or else raises a
`TokendeckError`. Changes and failed attempts are audited, except for input that is rejected before
the attempt. A call that gets no response is audited once its outcome is known (see `unconfirmed`).
Setting the current value is a no-op.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from dashboard.account.errors import NodaroCallError
from dashboard.audit.actors import SYSTEM_ACTOR, Actor
from dashboard.audit.services import audit_failures
from dashboard.core.errors import TokendeckError
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import NodaroError, NodaroHttpError
from dashboard.tokens import mirror, unconfirmed, validation
from dashboard.tokens.audit_actions import TokenAction, record_field_change, record_token_action
from dashboard.tokens.errors import (
    ChangeNotAppliedError,
    ChangeOutcomeUnknownError,
    ChangeUnconfirmedError,
    DetailsConflictError,
    LimitConflictError,
    ScopeConflictError,
    TokenDeletedError,
    TokenExpiredError,
    TokenLeakedError,
)
from dashboard.tokens.models import Token, are_values_equal, get_workflow_names


def send_limit_to_nodaro(
    *,
    token: Token,
    limit: int | str,
    expected_limit: int | None = None,
    actor: Actor,
    reason: str = "",
) -> None:
    """Send a new limit to Nodaro. Only the `set_limit` service's module may call this.

    It ignores temporary raises, so every other caller uses that service. If `expected_limit` is
    given and is not the current limit, raise `LimitConflictError`.
    """
    validation.validate_change_input(limit, reason=reason)
    with audit_failures(
        partial(record_field_change, token, "rate_limit", limit, actor=actor, reason=reason)
    ):
        limit = validation.clean_limit(limit)
    _update_field(
        token, "rate_limit", limit, expected_value=expected_limit, actor=actor, reason=reason
    )


def rename_token(
    *, token: Token, name: str, expected_name: str | None = None, actor: Actor, reason: str = ""
) -> None:
    validation.validate_change_input(name, reason=reason)
    name = validation.clean_name(name)
    _update_field(token, "name", name, expected_value=expected_name, actor=actor, reason=reason)


def set_scope(
    *,
    token: Token,
    workflow_ids: Sequence[str],
    expected_workflow_ids: list[str] | None = None,
    actor: Actor,
    reason: str = "",
) -> None:
    """Set the scope. Empty `workflow_ids` means the whole account."""
    validation.validate_change_input(*workflow_ids, reason=reason)
    scope = validation.clean_scope(workflow_ids)
    _update_field(
        token,
        "workflow_ids",
        scope,
        expected_value=expected_workflow_ids,
        actor=actor,
        reason=reason,
    )


def set_workspace(*, token: Token, workspace_id: str, actor: Actor, reason: str = "") -> None:
    validation.validate_change_input(workspace_id, reason=reason)
    _update_field(token, "workspace_id", workspace_id, actor=actor, reason=reason)


def disable_token(*, token: Token, actor: Actor, reason: str = "") -> None:
    validation.validate_change_input(reason=reason)
    _update_field(token, "is_active", False, actor=actor, reason=reason)


def enable_token(*, token: Token, actor: Actor, reason: str = "") -> None:
    """Enable the token. Raise `TokenLeakedError` or `TokenExpiredError` if that is forbidden."""
    validation.validate_change_input(reason=reason)
    _update_field(token, "is_active", True, actor=actor, reason=reason)


def disable_expired_token(token: Token) -> None:
    """Disable the token if its expiry has passed. Store a failure, and audit only the first."""
    failure = None
    try:
        with mirror.acquire_tokens_lease() as api:
            _refresh_token(api, token)
            if token.is_expired and token.is_usable:
                _send_field(api, token, "is_active", False, actor=SYSTEM_ACTOR, reason="")
    except ChangeUnconfirmedError as error:
        failure = error.cause
    except TokendeckError as error:
        failure = error
        if not token.expiry_failure:
            record_token_action(token, actor=SYSTEM_ACTOR, action=TokenAction.EXPIRE, failure=error)
    token.expiry_failure, token.expiry_failed_at = failure, timezone.now() if failure else None
    token.save(update_fields=["expiry_failure", "expiry_failed_at"])


def settle_unconfirmed_changes() -> None:
    """Audit as failed each overdue change that a new sync still does not show."""
    with mirror.acquire_tokens_lease() as api:
        mirror.store_token_list(api.list_tokens())
        for change in unconfirmed.list_overdue_changes():
            unconfirmed.record_change_as_failed(change)


def mark_token_leaked(token: Token) -> None:
    """Record the first leak report, so that `enable_token` rejects the token from now on.

    The caller audits the report and disables the token. This makes no call to Nodaro.
    """
    Token.objects.filter(pk=token.pk, leaked_at=None).update(leaked_at=timezone.now())
    token.refresh_from_db(fields=["leaked_at"])


def delete_token(*, token: Token, actor: Actor, reason: str = "") -> None:
    validation.validate_change_input(reason=reason)
    record_failure = partial(
        record_token_action, token, actor=actor, action=TokenAction.DELETE, reason=reason
    )
    with _audit_definite_failures(record_failure), mirror.acquire_tokens_lease() as api:
        _refresh_token(api, token)
        if token.is_deleted:
            return
        with _reconcile_on_failure(api, token, "is_deleted", True, actor=actor, reason=reason):
            api.delete_token(token.nodaro_id)
            mirror.store_deletion(token)


@transaction.atomic
def set_owner_and_note(
    *, token: Token, owner: str, note: str, actor: Actor, reason: str = ""
) -> None:
    """Set the owner and note. Both are local, so this makes no call to Nodaro."""
    validation.validate_change_input(owner, note, reason=reason)
    token.refresh_from_db()
    if token.is_deleted:
        raise TokenDeletedError(token=token.label)
    cleaned = {"owner": validation.clean_owner(owner), "note": validation.clean_note(note)}
    if new := {field: text for field, text in cleaned.items() if text != getattr(token, field)}:
        old = {field: getattr(token, field) for field in new}
        record_token_action(
            token, actor=actor, action=TokenAction.NOTES, old=old, new=new, reason=reason
        )
        token.owner, token.note = owner, note
        token.save(update_fields=list(new))


@transaction.atomic
def set_expiry(
    *, token: Token, expires_at: datetime | None, actor: Actor, reason: str = ""
) -> None:
    """Set or remove the expiry. This makes no call to Nodaro, so a disabled token stays so."""
    validation.validate_change_input(reason=reason)
    token.refresh_from_db()
    if token.is_deleted:
        raise TokenDeletedError(token=token.label)
    if expires_at == token.expires_at:
        return
    old, new = {"expires_at": token.expires_at}, {"expires_at": validation.clean_expiry(expires_at)}
    record_token_action(
        token, actor=actor, action=TokenAction.EXPIRY, old=old, new=new, reason=reason
    )
    token.expires_at, token.expiry_failure, token.expiry_failed_at = expires_at, None, None
    token.save(update_fields=["expires_at", "expiry_failure", "expiry_failed_at"])


def _update_field(
    token: Token,
    field: str,
    new_value: Any,
    *,
    expected_value: object = None,
    actor: Actor,
    reason: str,
) -> None:
    record_failure = partial(
        record_field_change, token, field, new_value, actor=actor, reason=reason
    )
    with _audit_definite_failures(record_failure), mirror.acquire_tokens_lease() as api:
        _refresh_token(api, token)
        current_value = getattr(token, field)
        if token.is_deleted:
            raise TokenDeletedError(token=token.label)
        if field == "is_active" and new_value and token.leaked_at:
            raise TokenLeakedError(token=token.label)
        if field == "is_active" and new_value and token.expires_at and token.is_expired:
            raise TokenExpiredError(expires_at=token.expires_at)
        if are_values_equal(current_value, new_value):
            return
        if expected_value is not None and not are_values_equal(current_value, expected_value):
            raise _build_conflict_error(current_value)
        _send_field(api, token, field, new_value, actor=actor, reason=reason)


def _send_field(
    api: NodaroApi, token: Token, field: str, new_value: Any, *, actor: Actor, reason: str
) -> None:
    with (
        validation.convert_scope_rejection(new_value if field == "workflow_ids" else ()),
        _reconcile_on_failure(api, token, field, new_value, actor=actor, reason=reason),
    ):
        # Send only this field: Nodaro rejects any update whose scope has a deleted workflow.
        mirror.store_token(token, api.update_token(token.nodaro_id, **{field: new_value}))
    if not are_values_equal(getattr(token, field), new_value):
        raise ChangeNotAppliedError


def _build_conflict_error(current_value: int | str | list[str]) -> TokendeckError:
    if isinstance(current_value, str):
        return DetailsConflictError(field_names=["name"])
    if isinstance(current_value, int):
        return LimitConflictError(current=current_value)
    return ScopeConflictError(
        current=current_value, names=list(get_workflow_names(current_value).values())
    )


def _refresh_token(api: NodaroApi, token: Token) -> None:
    mirror.store_token_list(api.list_tokens())
    token.refresh_from_db()


@contextmanager
def _reconcile_on_failure(
    api: NodaroApi, token: Token, field: str, new: object, *, actor: Actor, reason: str
) -> Iterator[None]:
    """Wrap a mutating API call, and re-read the token if a failed call may have been applied."""
    mirror.set_pending_change(token, field, new, actor=actor, reason=reason)
    try:
        yield
    except NodaroError as error:
        failure = NodaroCallError.from_nodaro_error(error)
        defer_audit = partial(
            unconfirmed.store_unconfirmed_change,
            token,
            field,
            new,
            actor=actor,
            reason=reason,
            failure=failure,
        )
        if error.may_have_acted:
            try:
                _refresh_token(api, token)
            except NodaroError:
                defer_audit()
                raise ChangeOutcomeUnknownError(cause=failure) from error
        if are_values_equal(getattr(token, field), new):
            return
        mirror.clear_pending_change(token)
        # After Nodaro's own error response, its handler has finished and the read-back is final.
        if error.may_have_acted and not isinstance(error, NodaroHttpError):
            defer_audit()
            raise ChangeUnconfirmedError(cause=failure) from error
        raise


@contextmanager
def _audit_definite_failures(write_entry: Callable[..., object]) -> Iterator[None]:
    """Audit a failure of the block, unless Nodaro may still turn out to have applied the change."""
    try:
        yield
    except TokendeckError as error:
        if not isinstance(error, ChangeUnconfirmedError):
            write_entry(failure=error)
        raise
