"""Audit log writes."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder

from dashboard.audit.actions import AuditAction
from dashboard.audit.actors import Actor
from dashboard.audit.models import AuditEntry
from dashboard.audit.redaction import redact_secrets
from dashboard.core.errors import TokendeckError, deserialize_error, serialize_error


def record_audit_entry(
    *,
    actor: Actor,
    action: AuditAction,
    subject_id: str = "",
    subject_label: str = "",
    old: object = None,
    new: object = None,
    reason: str = "",
    failure: TokendeckError | None = None,
) -> AuditEntry:
    """Create an entry. `old` and `new` are JSON values; `failure` marks a failed attempt."""
    return AuditEntry.objects.create(
        actor_kind=actor.kind,
        actor_name=actor.name,
        action=action,
        subject_id=subject_id,
        subject_label=redact_secrets(subject_label)[:254],
        old=_redact_value(old),
        new=_redact_value(new),
        reason=redact_secrets(reason.strip()),
        failure=failure and deserialize_error(_redact_value(serialize_error(failure))),
    )


@contextmanager
def audit_failures(write_entry: Callable[..., AuditEntry]) -> Iterator[None]:
    """Pass a `TokendeckError` from the block to `write_entry` as `failure`, then re-raise it."""
    try:
        yield
    except TokendeckError as error:
        write_entry(failure=error)
        raise


def _redact_value(value: object) -> Any:
    return json.loads(redact_secrets(json.dumps(value, cls=DjangoJSONEncoder)))
