"""Audit log actions for token changes."""

from datetime import datetime
from typing import Any

from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from dashboard.audit.actions import AuditAction, FieldChange
from dashboard.audit.actors import SYSTEM_ACTOR, Actor
from dashboard.audit.excerpts import excerpt_difference
from dashboard.audit.models import AuditEntry
from dashboard.audit.services import record_audit_entry
from dashboard.core.errors import TokendeckError
from dashboard.tokens.formatting import format_expiry, format_scope
from dashboard.tokens.models import Token, get_workflow_names

NOTES_FIELD_LABELS = {"owner": _("Owner"), "note": _("Note")}


class TokenAction(AuditAction):
    CREATE = "token.create", _("Created token")
    LIMIT = "token.limit", _("Changed limit")
    RENAME = "token.rename", _("Renamed token")
    SCOPE = "token.scope", _("Changed scope")
    WORKSPACE = "token.workspace", _("Changed workspace")
    NOTES = "token.notes", _("Changed owner or note")
    EXPIRY = "token.expiry", _("Changed expiry")
    EXPIRE = "token.expire", _("Disabled expired token")
    DISABLE = "token.disable", _("Disabled token")
    ENABLE = "token.enable", _("Enabled token")
    DELETE = "token.delete", _("Deleted token")
    DISCARD = "token.discard", _("Deleted an incompletely created token")

    def format_value(self, value: Any) -> str:
        if self is TokenAction.SCOPE and not value:
            return format_scope(value)
        if self is TokenAction.EXPIRY:
            return format_expiry(
                value["expires_at"] and datetime.fromisoformat(value["expires_at"])
            )
        if self is TokenAction.CREATE:
            text = gettext("%(limit)d/min · %(scope)s") % {
                "limit": value["rate_limit"],
                "scope": format_scope(value["workflow_ids"]),
            }
            if expires_at := value.get("expires_at"):
                time = format_expiry(datetime.fromisoformat(expires_at))
                text += " · " + gettext("Expires at %(time)s") % {"time": time}
            return text
        return super().format_value(value)

    def list_field_changes(self, old: Any, new: Any) -> list[FieldChange]:
        if self is not TokenAction.NOTES:
            return []
        changes = []
        for field, label in NOTES_FIELD_LABELS.items():
            if field in new:
                old_text, new_text = excerpt_difference(old[field], new[field])
                changes.append(FieldChange(str(label), old_text or "–", new_text or "–"))
        return changes


def record_token_action(
    token: Token,
    *,
    actor: Actor,
    action: AuditAction,
    old: object = None,
    new: object = None,
    reason: str = "",
    failure: TokendeckError | None = None,
) -> AuditEntry:
    """Record an audit entry with `token` as its subject, so that its page lists the entry."""
    return record_audit_entry(
        actor=actor,
        action=action,
        subject_id=token.nodaro_id,
        subject_label=token.label,
        old=old,
        new=new,
        reason=reason,
        failure=failure,
    )


def record_field_change(
    token: Token,
    field: str,
    new: Any,
    *,
    actor: Actor,
    reason: str,
    failure: TokendeckError | None = None,
) -> AuditEntry:
    """Record the change of a mirrored `field`. `token` must still hold the old value."""
    if field in ("is_active", "is_deleted"):
        if field == "is_deleted":
            action = TokenAction.DELETE
        elif new:
            action = TokenAction.ENABLE
        else:
            is_expiry = actor == SYSTEM_ACTOR and token.is_expired
            action = TokenAction.EXPIRE if is_expiry else TokenAction.DISABLE
        return record_token_action(
            token, actor=actor, action=action, reason=reason, failure=failure
        )
    action = {
        "name": TokenAction.RENAME,
        "rate_limit": TokenAction.LIMIT,
        "workflow_ids": TokenAction.SCOPE,
        "workspace_id": TokenAction.WORKSPACE,
    }[field]
    old = getattr(token, field)
    if field == "workflow_ids":  # Store the names, since a workflow can be deleted later.
        old, new = get_workflow_names(old), get_workflow_names(new)
    return record_token_action(
        token, actor=actor, action=action, old=old, new=new, reason=reason, failure=failure
    )
