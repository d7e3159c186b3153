"""Changes that got no response. Each is audited once, when its outcome is known."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from dashboard.audit.actors import NODARO_ACTOR, Actor
from dashboard.audit.redaction import redact_secrets
from dashboard.core.errors import TokendeckError
from dashboard.tokens.audit_actions import record_field_change
from dashboard.tokens.models import Token, UnconfirmedChange, are_values_equal

# How long after our timeout a request may still be waiting in a proxy or at Nodaro.
UNCONFIRMED_CHANGE_TTL = timedelta(minutes=5)


@transaction.atomic
def store_unconfirmed_change(
    token: Token, field: str, new: Any, *, actor: Actor, reason: str, failure: TokendeckError
) -> None:
    """Store the change, replacing an earlier attempt at it by the same `actor`."""
    for change in _list_matching_changes(token, field, new):
        if change.actor == actor:
            change.delete()
    token.unconfirmed_changes.create(
        field=field,
        old=getattr(token, field),
        new=new,
        actor_kind=actor.kind,
        actor_name=actor.name,
        reason=redact_secrets(reason),
        failure=failure,
    )


def resolve_change_author(token: Token, field: str, new: object) -> tuple[Actor, str]:
    """Return the actor and reason of a change that Nodaro shows, and close the attempts at it.

    The in-flight change takes precedence over an unconfirmed one. Without either, the actor is
    `NODARO_ACTOR`.
    """
    changes, pending = _list_matching_changes(token, field, new), token.pending_change
    if pending and pending["field"] == field and are_values_equal(pending["new"], new):
        actor, reason = Actor(**pending["actor"]), pending["reason"]
    elif changes:
        actor, reason = changes[-1].actor, changes[-1].reason
    else:
        return NODARO_ACTOR, ""
    for change in changes:
        if change.actor == actor:
            change.delete()
        else:
            record_change_as_failed(change)
    return actor, reason


def list_overdue_changes() -> list[UnconfirmedChange]:
    cutoff = timezone.now() - UNCONFIRMED_CHANGE_TTL
    return list(UnconfirmedChange.objects.filter(sent_at__lte=cutoff))


@transaction.atomic
def record_change_as_failed(change: UnconfirmedChange) -> None:
    token = Token.objects.get(pk=change.token_id)
    if change.field != "is_deleted":  # The entry shows the value at the time of the attempt.
        setattr(token, change.field, change.old)
    record_field_change(
        token,
        change.field,
        change.new,
        actor=change.actor,
        reason=change.reason,
        failure=change.failure,
    )
    change.delete()


def _list_matching_changes(token: Token, field: str, new: object) -> list[UnconfirmedChange]:
    changes = token.unconfirmed_changes.filter(field=field)
    return [change for change in changes if are_values_equal(change.new, new)]
