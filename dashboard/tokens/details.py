"""The edit of a token's name, owner, note and expiry as one change."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction

from dashboard.audit.actors import Actor
from dashboard.core import leases
from dashboard.core.errors import TokendeckError
from dashboard.tokens import mirror, services, validation
from dashboard.tokens.errors import DetailsConflictError, DetailsNotSavedError
from dashboard.tokens.models import Token

_CLEANERS: dict[str, Any] = {
    "name": validation.clean_name,
    "owner": validation.clean_owner,
    "note": validation.clean_note,
    "expires_at": validation.clean_expiry,
}


def update_details(
    *,
    token: Token,
    changes: Mapping[str, Any],
    expected: Mapping[str, object],
    actor: Actor,
    reason: str = "",
) -> None:
    """Save all of `changes`, or none. `expected` has the caller's old value for each of its keys.

    Raise `DetailsConflictError` if another change replaced one of those values.
    """
    validation.validate_change_input(*changes.values(), reason=reason)
    changes = {field: _CLEANERS[field](value) for field, value in changes.items()}
    lease_name = f"token details {token.pk}"
    with leases.hold_lease(lease_name, timeout_seconds=mirror.LEASE_TIMEOUT_SECONDS):
        token.refresh_from_db()
        if conflicts := [
            field
            for field, value in changes.items()
            if getattr(token, field) not in (expected[field], value)
        ]:
            raise DetailsConflictError(field_names=conflicts)
        if "name" in changes:  # First, because it is the only step that cannot be rolled back.
            _rename_before_local_changes(token, changes, actor, reason)
        with transaction.atomic():
            services.set_owner_and_note(
                token=token,
                owner=changes.get("owner", token.owner),
                note=changes.get("note", token.note),
                actor=actor,
                reason=reason,
            )
            if "expires_at" in changes:
                services.set_expiry(
                    token=token, expires_at=changes["expires_at"], actor=actor, reason=reason
                )


def _rename_before_local_changes(
    token: Token, changes: Mapping[str, Any], actor: Actor, reason: str
) -> None:
    try:
        services.rename_token(
            token=token, name=changes["name"], expected_name=token.name, actor=actor, reason=reason
        )
    except TokendeckError as error:
        if len(changes) == 1 or isinstance(error, DetailsConflictError):
            raise
        raise DetailsNotSavedError(cause=error) from error
