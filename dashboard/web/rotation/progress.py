"""The view model of a rotation's progress. Each value is queried lazily."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto, nonmember
from functools import cached_property
from heapq import nlargest

from django.utils import timezone

from dashboard.account.models import Connection, ConnectionState
from dashboard.audit.formatting import FormattedAuditEntry, format_audit_entries
from dashboard.rotation import access_conflicts, migration_status
from dashboard.rotation.leaks import LeakExposure, LeakStatus, get_leak_status
from dashboard.rotation.models import Rotation
from dashboard.tokens.models import get_workflow_names
from dashboard.tokens.queries import get_token_audit_entries
from dashboard.web.rotation.forms import ScheduleDisableForm

MAX_AUDIT_ENTRIES = 12
MAX_LISTED_CALLERS = 20


class DisableReadiness(StrEnum):
    """Whether the old token is safe to disable. `steps/disable.html` has the messages."""

    do_not_call_in_templates = nonmember(True)

    NEW_DISABLED = auto()
    UNKNOWN = auto()
    IN_USE = auto()
    POSSIBLY_IN_USE = auto()  # No recent use was seen, but Nodaro reports use with a lag.
    NEW_UNUSED = auto()
    CALLERS_PENDING = auto()
    READY = auto()

    @property
    def tone(self) -> str:
        if self == DisableReadiness.READY:
            return "good"
        return (
            "info"
            if self in (DisableReadiness.POSSIBLY_IN_USE, DisableReadiness.NEW_UNUSED)
            else "warn"
        )


@dataclass
class RotationProgress:
    rotation: Rotation

    @cached_property
    def finish_conflicts(self) -> list[access_conflicts.AccessConflict]:
        return access_conflicts.list_access_conflicts(self.rotation, self.rotation.successor)

    @cached_property
    def undo_conflicts(self) -> list[access_conflicts.AccessConflict]:
        if not self.rotation.can_undo:
            return []
        return access_conflicts.list_access_conflicts(self.rotation, self.rotation.old)

    @cached_property
    def idle_status(self) -> migration_status.TokenIdleStatus:
        return migration_status.get_idle_status(self.rotation.old)

    @cached_property
    def caller_migrations(self) -> list[migration_status.CallerMigrationStatus]:
        return migration_status.list_caller_migrations(self.rotation)

    @cached_property
    def listed_caller_migrations(self) -> list[migration_status.CallerMigrationStatus]:
        def get_last_old_use(caller: migration_status.CallerMigrationStatus) -> float:
            return caller.old_token_usage.last_at.timestamp() if caller.old_token_usage else 0

        most_recent = set(
            nlargest(MAX_LISTED_CALLERS, self.caller_migrations, key=get_last_old_use)
        )
        return [caller for caller in self.caller_migrations if caller in most_recent]

    @property
    def migrated_count(self) -> int:
        return sum(caller.has_migrated for caller in self.caller_migrations)

    @property
    def unmigrated_count(self) -> int:
        return len(self.caller_migrations) - self.migrated_count

    @property
    def pending_count(self) -> int:
        return sum(caller.is_pending for caller in self.caller_migrations)

    @property
    def old_last_used_at(self) -> datetime | None:
        return migration_status.get_last_accepted_at(self.rotation.old)

    @cached_property
    def new_last_used_at(self) -> datetime | None:
        successor = self.rotation.successor
        return migration_status.get_last_accepted_at(successor) if successor else None

    @cached_property
    def readiness(self) -> DisableReadiness:
        if self.rotation.successor and not self.rotation.successor.is_usable:
            return DisableReadiness.NEW_DISABLED
        if (
            Connection.get_current().state != ConnectionState.OK
            or self.idle_status.is_gateway_stale
        ):
            return DisableReadiness.UNKNOWN
        last_used_at = self.idle_status.last_used_at
        if last_used_at and timezone.now() - last_used_at < migration_status.CONCURRENT_USE_WINDOW:
            return DisableReadiness.IN_USE
        if not self.idle_status.is_idle_for(timedelta(0)):
            return DisableReadiness.POSSIBLY_IN_USE
        if not self.new_last_used_at:
            return DisableReadiness.NEW_UNUSED
        return DisableReadiness.CALLERS_PENDING if self.pending_count else DisableReadiness.READY

    @property
    def idle_seconds(self) -> float:
        return (timezone.now() - self.idle_status.idle_since).total_seconds()

    @property
    def disables_at(self) -> datetime | None:
        idle_timeout = self.rotation.disable_after
        return self.idle_status.idle_since + idle_timeout if idle_timeout else None

    @property
    def is_used_since_disabled(self) -> bool:
        disabled_at, used_at = self.rotation.old.disabled_at, self.idle_status.last_used_at
        return bool(disabled_at and used_at and used_at > disabled_at)

    @cached_property
    def leak_status(self) -> LeakStatus:
        return get_leak_status(self.rotation.old)

    @property
    def leak_tone(self) -> str:
        status = self.leak_status
        if status.exposure == LeakExposure.CLOSED:
            is_observed = status.is_observed_by_gateway or status.is_observed_by_run_history
            return "good" if is_observed else "info"
        return "warn" if status.exposure == LeakExposure.CLOSING else "bad"

    @property
    def seconds_to_close(self) -> float:
        closes_at = self.leak_status.closes_at
        return (closes_at - timezone.now()).total_seconds() if closes_at else 0

    @cached_property
    def rejected_workflow_names(self) -> list[str]:
        return list(get_workflow_names(self.rotation.rejected_workflow_ids).values())

    @property
    def schedule_form(self) -> ScheduleDisableForm:
        idle_timeout = self.rotation.disable_after or timedelta(0)
        return ScheduleDisableForm(initial={"seconds": int(idle_timeout.total_seconds())})

    @cached_property
    def audit_entries(self) -> list[tuple[FormattedAuditEntry, str]]:
        """Return the latest audit entries, each with the prefix of its token."""
        rotation = self.rotation
        tokens = [rotation.old, *rotation.old.successors.all()]
        prefixes = {token.nodaro_id: token.prefix for token in tokens}
        entries = get_token_audit_entries(tokens).filter(at__gte=rotation.started_at)
        if rotation.ended_at:
            entries = entries.filter(at__lte=rotation.ended_at)
        rows = format_audit_entries(entries[:MAX_AUDIT_ENTRIES])
        return [(row, prefixes[row.entry.subject_id]) for row in rows]
