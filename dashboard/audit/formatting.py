"""Audit entries formatted in the active language."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dashboard.audit.actions import FieldChange, get_registered_actions
from dashboard.audit.models import AuditEntry


@dataclass(frozen=True)
class FormattedAuditEntry:
    """An entry with its display text. `old` and `new` are None if the entry has no such value."""

    entry: AuditEntry
    action: str
    old: str | None
    new: str | None
    fields: Sequence[FieldChange] = ()
    """Set instead of `old` and `new` if the action records its values by field."""


def format_audit_entries(entries: Iterable[AuditEntry]) -> Iterator[FormattedAuditEntry]:
    actions = get_registered_actions()
    for entry in entries:
        action = actions.get(entry.action)
        if action and (fields := action.list_field_changes(entry.old, entry.new)):
            yield FormattedAuditEntry(entry, str(action.label), None, None, fields)
            continue
        if action:
            old, new = action.format_change(entry.old, entry.new)
        else:
            old, new = (None if value is None else str(value) for value in (entry.old, entry.new))
        yield FormattedAuditEntry(entry, str(action.label) if action else entry.action, old, new)
