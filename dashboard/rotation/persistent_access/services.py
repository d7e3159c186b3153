"""The audited operations on persistent access."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from django.db import transaction

from dashboard.account.client import get_connected_api
from dashboard.account.errors import NodaroCallError
from dashboard.audit.actors import SYSTEM_ACTOR, Actor
from dashboard.nodaro.errors import NodaroError
from dashboard.nodaro.persistent_access import (
    ID_PATTERN,
    AccessKind,
    delete_access_item,
    is_scope_enforced,
)
from dashboard.rotation.access_audit_actions import AccessAction
from dashboard.rotation.leaks import LeakExposure, get_leak_status
from dashboard.rotation.models import Rotation
from dashboard.rotation.persistent_access import errors
from dashboard.rotation.persistent_access.inventory import (
    AccessInventory,
    convert_error,
    fetch_inventory,
)
from dashboard.rotation.persistent_access.queries import (
    ScopeHistory,
    get_current_review,
    get_scope_history,
)
from dashboard.tokens.audit_actions import record_token_action
from dashboard.tokens.validation import validate_change_input

MAX_CONSECUTIVE_FAILURES = 3


class RemovalOutcome(StrEnum):
    REMOVED = "removed"
    NOT_FOUND = "not_found"
    FAILED = "failed"
    UNKNOWN = "unknown"  # The call failed, but Nodaro may have applied it.
    SKIPPED = "skipped"  # Not attempted, after `MAX_CONSECUTIVE_FAILURES`.


@dataclass(frozen=True)
class RemovalResult:
    key: str
    outcome: RemovalOutcome
    error: NodaroCallError | None = None

    @property
    def is_absent(self) -> bool:
        return self.outcome in (RemovalOutcome.REMOVED, RemovalOutcome.NOT_FOUND)


def remove_access(
    *, rotation: Rotation, keys: Iterable[str], actor: Actor, reason: str = ""
) -> list[RemovalResult]:
    """Remove the items named by `keys`, and audit each removal and each failed attempt."""
    validate_change_input(reason=reason)
    _require_leak(rotation)
    targets = {key: _parse_key(key) for key in keys}
    if not targets:
        raise errors.NoAccessSelectedError
    record_removal = partial(
        record_token_action, rotation.old, actor=actor, action=AccessAction.REMOVE, reason=reason
    )
    results, failure_count = [], 0
    for key, (kind, item_id) in targets.items():
        if failure_count >= MAX_CONSECUTIVE_FAILURES:
            results.append(RemovalResult(key, RemovalOutcome.SKIPPED))
            continue
        result = _remove_item(key, kind, item_id)
        if result.outcome is not RemovalOutcome.NOT_FOUND:
            record_removal(new=key, failure=result.error)
        failure_count = failure_count + 1 if result.error else 0
        results.append(result)
    return results


def record_review(
    *,
    rotation: Rotation,
    seen_keys: Collection[str],
    accept_unchecked: bool = False,
    actor: Actor,
    reason: str = "",
) -> AccessInventory:
    """Record that the actor keeps the remaining items, which closes the leak, and return them.

    Nodaro is read again, and may list only `seen_keys`. An incomplete listing requires
    `accept_unchecked`.
    """
    validate_change_input(reason=reason)
    _require_leak(rotation)
    if not is_reviewable(rotation):
        raise errors.ReviewTooEarlyError
    inventory = fetch_inventory()
    if inventory.items.keys() - set(seen_keys):
        raise errors.UnseenAccessError
    if inventory.unchecked_kinds and not accept_unchecked:
        raise errors.UncheckedAccessError
    summary = {"kept": list(inventory.items), "unchecked": inventory.unchecked_kinds}
    record_token_action(
        rotation.old, actor=actor, action=AccessAction.REVIEW, new=summary, reason=reason
    )
    return inventory


def waive_review_if_scoped(*, rotation: Rotation) -> None:
    """Record that no review is needed, if the revoked token never had access outside its scope."""
    token = rotation.old
    token.refresh_from_db()
    if token.is_usable or get_scope_history(token) is not ScopeHistory.ALWAYS_SCOPED:
        return
    with suppress(NodaroError):  # The review stays required.
        if is_scope_enforced(get_connected_api()):
            with transaction.atomic():
                if not get_current_review(rotation):
                    record_token_action(token, actor=SYSTEM_ACTOR, action=AccessAction.WAIVE)


def is_reviewable(rotation: Rotation) -> bool:
    """Return whether the leaked token has stopped working, so that it can add no more access."""
    rotation.old.refresh_from_db()
    return get_leak_status(rotation.old).exposure is LeakExposure.CLOSED


def _require_leak(rotation: Rotation) -> None:
    if not rotation.is_leak:
        raise errors.NoLeakReportedError(token=rotation.old.label)


def _parse_key(key: str) -> tuple[AccessKind, str]:
    kind, _, item_id = key.partition(":")
    if kind not in AccessKind or not ID_PATTERN.fullmatch(item_id):
        raise errors.InvalidAccessKeyError
    return AccessKind(kind), item_id


def _remove_item(key: str, kind: AccessKind, item_id: str) -> RemovalResult:
    try:
        existed = delete_access_item(get_connected_api(), kind, item_id)
    except NodaroError as error:
        outcome = RemovalOutcome.UNKNOWN if error.may_have_acted else RemovalOutcome.FAILED
        return RemovalResult(key, outcome, convert_error(error))
    return RemovalResult(key, RemovalOutcome.REMOVED if existed else RemovalOutcome.NOT_FOUND)
