"""Detection of access that is wider than an admin last chose on any token of a rotation.

The audit log orders the choices, as it has both the changes made here and those found at Nodaro.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone
from django.utils.translation import gettext

from dashboard.audit.actors import NODARO_ACTOR, SYSTEM_ACTOR, Actor
from dashboard.audit.models import AuditEntry
from dashboard.core import times
from dashboard.rotation.audit_actions import RotationAction
from dashboard.rotation.errors import WiderAccessError
from dashboard.rotation.models import AccessSetting, Rotation
from dashboard.tokens import services as token_services
from dashboard.tokens.audit_actions import TokenAction
from dashboard.tokens.formatting import format_expiry, format_scope
from dashboard.tokens.models import Token, get_workflow_names
from dashboard.tokens.queries import get_token_audit_entries
from dashboard.tuning.audit_actions import RaiseAction
from dashboard.tuning.queries import get_active_raise
from dashboard.tuning.services import set_limit

SETTING_BY_ACTION: dict[str, AccessSetting] = {
    TokenAction.SCOPE: AccessSetting.SCOPE,
    TokenAction.LIMIT: AccessSetting.LIMIT,
    RaiseAction.START: AccessSetting.LIMIT,
    RaiseAction.KEEP: AccessSetting.LIMIT,
    TokenAction.WORKSPACE: AccessSetting.WORKSPACE,
    TokenAction.EXPIRY: AccessSetting.EXPIRY,
    TokenAction.DISABLE: AccessSetting.STATE,
    TokenAction.ENABLE: AccessSetting.STATE,
}


@dataclass(frozen=True)
class AccessConflict:
    """A `setting` in which `token` is wider than `source`, which audit entry `entry_id` changed."""

    setting: AccessSetting
    token: Token
    source: Token
    entry_id: int

    @property
    def current_value(self) -> str:
        return _format_setting(self.setting, self.token)

    @property
    def chosen_value(self) -> str:
        return _format_setting(self.setting, self.source)


def list_access_conflicts(rotation: Rotation, token: Token | None) -> list[AccessConflict]:
    """Return the conflicts, at most one per setting, if `rotation` ended with only `token`."""
    if token is None or token.is_deleted or rotation.ended_at:
        return []
    # Replaced successors count too: a choice made on one must outlive it.
    tokens = {
        member.nodaro_id: member
        for member in rotation.old.get_lineage()
        if member.pk >= rotation.old_id
    }
    token = tokens[token.nodaro_id]
    entries = list(
        get_token_audit_entries(list(tokens.values()))
        .filter(
            at__gte=rotation.started_at, action__in=[*SETTING_BY_ACTION, RotationAction.KEEP_ACCESS]
        )
        .order_by("-pk")
    )
    conflicts = []
    for setting in AccessSetting:
        changes = [
            entry
            for entry in entries
            if _is_choice(entry, setting, tokens[entry.subject_id], rotation)
        ]
        for entry in _select_latest_choices(changes):
            source = tokens[entry.subject_id]
            if setting == AccessSetting.STATE and source == rotation.old:
                continue
            if source != token and _is_wider(setting, token, source):
                conflicts.append(AccessConflict(setting, token, source, entry.pk))
                break
    return conflicts


def check_access(rotation: Rotation, token: Token | None) -> None:
    """Raise `WiderAccessError` unless `rotation` may end with `token` as its remaining token."""
    if conflicts := list_access_conflicts(rotation, token):
        raise WiderAccessError(
            token=conflicts[0].token.label,
            settings=[conflict.setting.value for conflict in conflicts],
        )


def compute_conflicts_version(conflicts: Sequence[AccessConflict]) -> str:
    """Return a value that differs once any of the conflicting choices is superseded."""
    return "-".join(str(conflict.entry_id) for conflict in conflicts)


def apply_chosen_value(conflict: AccessConflict, rotation: Rotation, actor: Actor) -> None:
    token, source = conflict.token, conflict.source
    match conflict.setting:
        case AccessSetting.SCOPE:
            rejected_ids = rotation.rejected_workflow_ids
            valid_ids = [key for key in source.workflow_ids if key not in rejected_ids]
            # An empty scope would grant the whole account, so let Nodaro reject the invalid one.
            scope = valid_ids or source.workflow_ids
            token_services.set_scope(token=token, workflow_ids=scope, actor=actor)
        case AccessSetting.LIMIT:
            _copy_limit(source, token, actor)
        case AccessSetting.WORKSPACE:
            token_services.set_workspace(token=token, workspace_id=source.workspace_id, actor=actor)
        case AccessSetting.EXPIRY:
            _copy_expiry(source, token, actor)
        case AccessSetting.STATE:
            token_services.disable_token(token=token, actor=actor)


def _is_choice(
    entry: AuditEntry, setting: AccessSetting, subject: Token, rotation: Rotation
) -> bool:
    if entry.action == RotationAction.KEEP_ACCESS:
        return setting in (entry.new or ())
    if entry.action == TokenAction.DISABLE and (subject == rotation.old or subject.leaked_at):
        return False  # Retiring a replaced secret is a step of the rotation.
    return not entry.failure and SETTING_BY_ACTION[entry.action] == setting


def _select_latest_choices(entries: Sequence[AuditEntry]) -> Iterator[AuditEntry]:
    """Yield those of `entries`, which are newest first, that may be the admin's last choice.

    Consecutive changes found at Nodaro have no known order. The automatic end of a raise and the
    copy of one to a successor supersede nothing.
    """
    has_remote_change = False
    for entry in entries:
        if entry.actor_kind == NODARO_ACTOR.kind:
            has_remote_change = True
        elif entry.actor_kind != SYSTEM_ACTOR.kind and entry.action != RaiseAction.START:
            if not has_remote_change:
                yield entry
            return
        yield entry


def _is_wider(setting: AccessSetting, token: Token, source: Token) -> bool:
    match setting:
        case AccessSetting.SCOPE:
            is_subset = token.workflow_ids and set(token.workflow_ids) <= set(source.workflow_ids)
            return bool(source.workflow_ids) and not is_subset
        case AccessSetting.LIMIT:
            return _has_higher_limit(token, source)
        case AccessSetting.WORKSPACE:
            return source.workspace_id not in ("", token.workspace_id)
        case AccessSetting.EXPIRY:
            if source.expires_at is None or (source.is_expired and not token.is_active):
                return False
            return token.expires_at is None or token.expires_at > source.expires_at
        case AccessSetting.STATE:
            return token.is_active and not (source.is_active or source.leaked_at)


def _has_higher_limit(token: Token, source: Token) -> bool:
    """Compare the limits now and once the temporary raise of `source` has ended."""
    if token.rate_limit > source.rate_limit:
        return True
    if not (source_raise := get_active_raise(source)):
        return False
    own_raise = get_active_raise(token)
    has_ended = own_raise and own_raise.ends_at <= source_raise.ends_at
    later_limit = own_raise.usual_limit if own_raise and has_ended else token.rate_limit
    return later_limit > source_raise.usual_limit


def _copy_limit(source: Token, token: Token, actor: Actor) -> None:
    temporary_raise = get_active_raise(source)
    usual_limit = temporary_raise.usual_limit if temporary_raise else source.rate_limit
    set_limit(token=token, limit=usual_limit, actor=actor)
    if temporary_raise:
        minutes = (temporary_raise.ends_at - timezone.now()) // timedelta(minutes=1)
        if minutes > 0:
            set_limit(token=token, limit=source.rate_limit, minutes=minutes, actor=actor)


def _copy_expiry(source: Token, token: Token, actor: Actor) -> None:
    if source.is_expired:  # `set_expiry` rejects a time in the past.
        token_services.disable_token(token=token, actor=actor)
    else:
        token_services.set_expiry(token=token, expires_at=source.expires_at, actor=actor)


def _format_setting(setting: AccessSetting, token: Token) -> str:
    match setting:
        case AccessSetting.SCOPE:
            names = get_workflow_names(token.workflow_ids).values()
            return ", ".join(names) or format_scope(token.workflow_ids)
        case AccessSetting.LIMIT:
            if not (temporary_raise := get_active_raise(token)):
                return gettext("%(limit)s/min") % {"limit": token.rate_limit}
            return gettext("%(limit)s/min until %(time)s, then %(usual_limit)s/min") % {
                "limit": token.rate_limit,
                "time": times.format_time(temporary_raise.ends_at),
                "usual_limit": temporary_raise.usual_limit,
            }
        case AccessSetting.WORKSPACE:
            return token.workspace_id or gettext("None")
        case AccessSetting.EXPIRY:
            return format_expiry(token.expires_at)
        case AccessSetting.STATE:
            return gettext("Active") if token.is_active else gettext("Disabled")
