"""Service functions that set a token's limit, permanently or temporarily, and its smoothing."""

import re
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import Max
from django.utils import timezone

from dashboard.audit.actors import SYSTEM_ACTOR, Actor
from dashboard.audit.services import audit_failures
from dashboard.core import leases
from dashboard.core.errors import TokendeckError
from dashboard.nodaro.errors import NodaroError
from dashboard.tokens import mirror, validation
from dashboard.tokens.audit_actions import record_field_change, record_token_action
from dashboard.tokens.errors import LimitConflictError, TokenDeletedError
from dashboard.tokens.models import Token
from dashboard.tokens.services import send_limit_to_nodaro
from dashboard.traffic.records import MAX_QUEUE_SECONDS
from dashboard.tuning.audit_actions import RaiseAction, SmoothingAction
from dashboard.tuning.errors import (
    InvalidQueueTimeError,
    InvalidRaiseDurationError,
    RaiseNotAboveUsualLimitError,
)
from dashboard.tuning.models import Smoothing, TemporaryRaise
from dashboard.tuning.queries import (
    get_active_raise,
    get_max_queue_seconds,
)

RAISES_LEASE = "temporary raises"
MAX_RAISE_MINUTES = 7 * 24 * 60


def set_limit(
    *,
    token: Token,
    limit: int | str,
    minutes: int | None = None,
    expected_limit: int | None = None,
    actor: Actor,
    reason: str = "",
) -> None:
    """Set the limit for `minutes`, or permanently if None, replacing any temporary raise.

    This is the only public way to set a limit. If `expected_limit` is given and is not the current
    limit, raise `LimitConflictError`.
    """
    with _acquire_raises_lease():
        if minutes is None:
            _set_permanent_limit(token, limit, expected_limit, actor, reason)
        else:
            _start_temporary_raise(token, limit, minutes, expected_limit, actor, reason)


def inherit_raise(*, old: Token, new: Token, actor: Actor) -> None:
    """Copy the temporary raise of `old` to its successor `new`, with the same end time."""
    with _acquire_raises_lease():
        old.refresh_from_db()
        if new.rate_limit != old.rate_limit:  # The raise ended during the successor's creation.
            send_limit_to_nodaro(token=new, limit=old.rate_limit, actor=actor)
        if temporary_raise := get_active_raise(old):
            _confirm_raise(
                _create_pending_raise(
                    new, temporary_raise.limit, temporary_raise.usual_limit, temporary_raise.ends_at
                ),
                actor,
                "",
            )


def end_raise(token: Token) -> None:
    """Restore the usual limit if the raise is due and the limit has not changed since."""
    with _acquire_raises_lease():
        due_raises = token.temporary_raises.filter(ends_at__lte=timezone.now())
        try:
            mirror.refresh_tokens()  # In an outage this fails before any audit entry is written.
            token.refresh_from_db()
            temporary_raise = get_active_raise(token)
            if token.is_deleted:
                return  # A successor may still be created and inherit the raise.
            if temporary_raise and temporary_raise.is_overdue:
                usual_limit = temporary_raise.usual_limit
                send_limit_to_nodaro(
                    token=token,
                    limit=usual_limit,
                    expected_limit=temporary_raise.limit,
                    actor=SYSTEM_ACTOR,
                )
                record_token_action(token, actor=SYSTEM_ACTOR, action=RaiseAction.END)
        except TokendeckError as error:
            due_raises.update(failure=error, failed_at=timezone.now())
        else:
            due_raises.delete()


def clean_queue_seconds(seconds: int | str) -> int:
    """Parse a queue time, allowing whitespace, digits of any script and a trailing "s"."""
    digits = re.fullmatch(r"\s*(\d{1,9})\s*s?\s*", str(seconds))
    if not digits or int(digits[1]) > MAX_QUEUE_SECONDS:
        raise InvalidQueueTimeError(max_seconds=MAX_QUEUE_SECONDS)
    return int(digits[1])


@transaction.atomic
def set_smoothing(*, actor: Actor, token: Token, seconds: int | str, reason: str = "") -> None:
    """Set the maximum queue time to `seconds`. 0 turns smoothing off."""
    validation.validate_change_input(reason=reason)
    new = clean_queue_seconds(seconds)
    if Token.objects.select_for_update().get(pk=token.pk).is_deleted:
        raise TokenDeletedError(token=token.label)
    if new == (old := get_max_queue_seconds(token)):
        return
    if new:
        Smoothing.objects.update_or_create({"max_queue_seconds": new}, token=token)
    else:
        Smoothing.objects.filter(token=token).delete()
    record_token_action(
        token, actor=actor, action=SmoothingAction.CHANGE, old=old, new=new, reason=reason
    )


def _acquire_raises_lease() -> AbstractContextManager[None]:
    return leases.hold_lease(RAISES_LEASE, timeout_seconds=mirror.LEASE_TIMEOUT_SECONDS)


def _set_permanent_limit(
    token: Token, limit: int | str, expected_limit: int | None, actor: Actor, reason: str
) -> None:
    had_raise = get_active_raise(token) is not None
    send_limit_to_nodaro(
        token=token, limit=limit, expected_limit=expected_limit, actor=actor, reason=reason
    )
    with transaction.atomic():
        if get_active_raise(token):
            record_token_action(token, actor=actor, action=RaiseAction.KEEP, reason=reason)
        elif had_raise:
            record_token_action(token, actor=actor, action=RaiseAction.END, reason=reason)
        token.temporary_raises.all().delete()


def _start_temporary_raise(
    token: Token,
    raw_limit: int | str,
    minutes: int,
    expected_limit: int | None,
    actor: Actor,
    reason: str,
) -> None:
    validation.validate_change_input(raw_limit, reason=reason)
    record_failure = partial(
        record_field_change, token, "rate_limit", raw_limit, actor=actor, reason=reason
    )
    with audit_failures(record_failure):
        limit = validation.clean_limit(raw_limit)
        if not 1 <= minutes <= MAX_RAISE_MINUTES:
            raise InvalidRaiseDurationError
        usual_limit = _fetch_usual_limit(token, limit, expected_limit)
    pending_raise = _create_pending_raise(
        token, limit, usual_limit, timezone.now() + timedelta(minutes=minutes)
    )
    try:
        send_limit_to_nodaro(
            token=token, limit=limit, expected_limit=token.rate_limit, actor=actor, reason=reason
        )
    except TokendeckError as error:
        if not (isinstance(cause := error.__cause__, NodaroError) and cause.may_have_acted):
            pending_raise.delete()
        raise
    _confirm_raise(pending_raise, actor, reason)


def _fetch_usual_limit(token: Token, limit: int, expected_limit: int | None) -> int:
    """Sync the token and return the limit to restore. An active raise keeps its usual limit."""
    mirror.refresh_tokens()
    token.refresh_from_db()
    active_raise = get_active_raise(token)
    is_repeat = active_raise is not None and active_raise.limit == limit
    if expected_limit not in (None, token.rate_limit) and not is_repeat:
        raise LimitConflictError(current=token.rate_limit)
    usual_limit = active_raise.usual_limit if active_raise else token.rate_limit
    if limit <= usual_limit:
        raise RaiseNotAboveUsualLimitError(usual_limit=usual_limit)
    return usual_limit


def _create_pending_raise(
    token: Token, limit: int, usual_limit: int, ends_at: datetime
) -> TemporaryRaise:
    latest_change_id = token.limit_changes.aggregate(latest=Max("pk", default=0))["latest"]
    return token.temporary_raises.create(
        limit=limit,
        usual_limit=usual_limit,
        ends_at=ends_at,
        previous_limit_change_id=latest_change_id,
    )


@transaction.atomic
def _confirm_raise(temporary_raise: TemporaryRaise, actor: Actor, reason: str) -> None:
    temporary_raise.token.temporary_raises.exclude(pk=temporary_raise.pk).delete()
    audited_values = {
        "limit": temporary_raise.limit,
        "usual_limit": temporary_raise.usual_limit,
        "ends_at": temporary_raise.ends_at,
    }
    record_token_action(
        temporary_raise.token,
        actor=actor,
        action=RaiseAction.START,
        new=audited_values,
        reason=reason,
    )
