"""State after a restore: no login, and timed steps paused because they may be out of date."""

from collections.abc import Callable
from functools import wraps

from django.db import transaction
from django.utils.translation import gettext_lazy as _

from dashboard.account.login import EMPTY_LOGIN_FIELDS
from dashboard.account.models import Connection, ConnectionState
from dashboard.audit.actions import AuditAction
from dashboard.audit.actors import Actor
from dashboard.audit.services import record_audit_entry
from dashboard.core.job_result import JobResult


class RestoreAction(AuditAction):
    RESUME = "restore.resume", _("Resumed timed steps after a restore")


def prepare_for_backup(connection: Connection) -> Connection:
    """Modify `connection` in memory for a backup, and return it. Do not save the result."""
    for name, value in EMPTY_LOGIN_FIELDS.items():
        setattr(connection, name, value)
    if connection.has_login:
        connection.state, connection.failure_code = ConnectionState.NEEDS_RECONNECT, "restored"
    connection.timed_steps_paused = connection.account_id != ""
    return connection


def skip_while_paused(job: Callable[[], object]) -> Callable[[], object]:
    """Wrap a `job` that makes scheduled changes at Nodaro, so it is skipped after a restore."""

    @wraps(job)
    def run_unless_paused() -> object:
        return JobResult.INCOMPLETE if Connection.get_current().timed_steps_paused else job()

    return run_unless_paused


@transaction.atomic
def resume_timed_steps(*, actor: Actor) -> None:
    if Connection.objects.filter(timed_steps_paused=True).update(timed_steps_paused=False):
        record_audit_entry(actor=actor, action=RestoreAction.RESUME)
