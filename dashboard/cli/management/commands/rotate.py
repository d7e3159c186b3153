"""tokendeck rotate TOKEN [--leaked | --finish [--force] | --undo]"""

import os
import sys
from argparse import ArgumentParser
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import Error
from django.utils.translation import gettext as _

from dashboard.account.client import get_connected_api
from dashboard.audit.actors import Actor
from dashboard.cli.base import TokendeckCommand
from dashboard.cli.errors import StdoutClosedError, UsageError
from dashboard.cli.persistent_access import AccessConsole, add_access_arguments, run_access_mode
from dashboard.core.errors import TokendeckError
from dashboard.core.lock_timeout import limit_lock_wait
from dashboard.core.text import sanitize_line
from dashboard.nodaro.errors import NodaroError
from dashboard.rotation import services
from dashboard.rotation.access_conflicts import check_access
from dashboard.rotation.errors import (
    CallersNotMigratedError,
    LeakNotContainedError,
    LeakNotRecordedError,
    NotRotatingError,
    SecretAlreadyDeliveredError,
)
from dashboard.rotation.migration_status import get_idle_status, list_caller_migrations
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.queries import find_leaked_token, find_rotation
from dashboard.tokens.lookup import find_token, is_identifiable_locally
from dashboard.tokens.mirror import refresh_tokens, sync_tokens
from dashboard.tokens.models import get_workflow_names
from dashboard.tokens.queries import is_at_token_quota
from dashboard.tokens.validation import validate_change_input


class Command(TokendeckCommand):
    help = "Replace a token, and print only the new secret."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("token", metavar="TOKEN", help="token name, id or prefix")
        mode = parser.add_mutually_exclusive_group()
        mode.add_argument("--leaked", action="store_true", help="disable it first (irreversible)")
        mode.add_argument("--finish", action="store_true", help="disable and delete the old token")
        mode.add_argument("--undo", action="store_true", help="keep the old token, delete the new")
        parser.add_argument(
            "--force", action="store_true", help="finish despite unmigrated callers"
        )
        add_access_arguments(parser, mode)
        parser.add_argument("--reason", default="", help="reason for the audit log")

    def handle(
        self,
        *,
        token: str,
        leaked: bool,
        finish: bool,
        undo: bool,
        force: bool,
        reason: str,
        **options: Any,
    ) -> None:
        self.actor, self.reason = Actor.from_os_user(), reason
        if force and not finish:
            raise UsageError(command="rotate", detail="Argument --force: requires --finish")
        # A leak or an undo is stored even while Nodaro is down.
        with suppress(TokendeckError, NodaroError, Error):
            if not leaked:
                refresh_tokens()
            elif not is_identifiable_locally(token):
                with limit_lock_wait():  # Waits for neither the tokens lease nor another writer.
                    sync_tokens(get_connected_api())
        if run_access_mode(token, options, self.stderr, self.actor, reason):
            return
        if finish:
            self.finish_rotation(token, force=force)
        elif undo:
            self.undo_rotation(token)
        elif sys.stdout is None:
            raise StdoutClosedError
        elif leaked:
            self.replace_leaked_token(token)
        else:
            self.rotate_token(token)

    def rotate_token(self, text: str) -> None:
        rotation = find_rotation(text) or services.start_rotation(
            token=find_token(text), actor=self.actor, reason=self.reason
        )
        self.print_secret(rotation)
        if not rotation.ended_at:
            self.print_status(
                _("%(token)s works until you run this command with --finish or --undo."), rotation
            )

    def replace_leaked_token(self, text: str) -> None:
        token = find_leaked_token(text)
        try:
            rotation = services.report_leak(token=token, actor=self.actor, reason=self.reason)
        except LeakNotContainedError, LeakNotRecordedError:
            raise
        except TokendeckError as error:
            token.refresh_from_db()
            if not token.is_usable:
                raise
            raise LeakNotContainedError(cause=error, token=token.label) from error
        if rotation.ended_at:
            raise SecretAlreadyDeliveredError(token=token.label)
        self.print_status(_("%(token)s is disabled."), rotation)
        if is_at_token_quota():
            self.print_status(
                _("All 10 slots are in use, so %(token)s is deleted to free a slot."), rotation
            )
        self.print_secret(rotation)

    def print_secret(self, rotation: Rotation) -> None:
        services.deliver_successor(
            rotation=rotation, write_secret=_write_unbuffered, actor=self.actor
        )
        if rejected := get_workflow_names(rotation.rejected_workflow_ids):
            names = ", ".join(map(sanitize_line, rejected.values()))
            self.stderr.write(
                _("Removed from the scope (deleted or in a workspace): %(names)s.")
                % {"names": names},
                style_func=str,
            )
        if rotation.new and not rotation.new.is_active:
            self.print_status(
                _("The new token is disabled, as %(token)s was. Enable it on its page to use it."),
                rotation,
            )
        if rotation.is_leak or rotation.old.is_deleted:
            self.delete_old_token(rotation)

    def finish_rotation(self, text: str, *, force: bool) -> None:
        validate_change_input(reason=self.reason)  # Before the old token is disabled.
        rotation = find_rotation(text) or _get_last_rotation(text, RotationStage.FINISHED)
        if rotation.can_undo:
            if rotation.successor and rotation.delivered_at:
                check_access(rotation, rotation.successor)
                self.check_callers(rotation, force=force)
            services.disable_old_token(rotation=rotation, actor=self.actor)
        self.delete_old_token(rotation)

    def check_callers(self, rotation: Rotation, *, force: bool) -> None:
        """Raise `CallersNotMigratedError` unless `force` is set, and warn of any remaining use."""
        callers = [
            sanitize_line(
                f"{caller.address} ({caller.client})" if caller.client else caller.address
            )
            for caller in list_caller_migrations(rotation)
            if caller.is_pending
        ]
        if callers and not force:
            raise CallersNotMigratedError(token=rotation.old.label, callers=callers)
        idle_status = get_idle_status(rotation.old)
        if callers or (idle_status.last_used_at and not idle_status.is_idle_for(timedelta(0))):
            self.print_status(_("%(token)s may still be in use. Its callers will fail."), rotation)

    def delete_old_token(self, rotation: Rotation) -> None:
        services.finish_rotation(rotation=rotation, actor=self.actor, reason=self.reason)
        self.print_status(
            _("%(token)s is deleted. Nodaro can take 60 s to stop accepting it."), rotation
        )
        if rotation.is_leak:
            AccessConsole(rotation, self.stderr, self.actor, self.reason).list_if_unreviewed()

    def undo_rotation(self, text: str) -> None:
        rotation = find_rotation(text) or _get_last_rotation(
            text, RotationStage.UNDONE, RotationStage.FINISHED
        )
        if rotation.stage != RotationStage.UNDONE:
            services.undo_rotation(rotation=rotation, actor=self.actor, reason=self.reason)
        self.print_status(
            _("Rotation undone: %(token)s is active and its successor is deleted.")
            if rotation.old.is_active
            else _("Rotation undone: %(token)s stays disabled and its successor is deleted."),
            rotation,
        )

    def print_status(self, message: str, rotation: Rotation) -> None:
        self.stderr.write(message % {"token": rotation.old.label}, style_func=str)


def _get_last_rotation(text: str, *stages: RotationStage) -> Rotation:
    """Return the token's latest rotation if it is in `stages`, so that a rerun is idempotent."""
    token = find_token(text, include_deleted=True)
    rotation = Rotation.objects.for_tokens(token).first()
    if rotation is None or rotation.stage not in stages:
        raise NotRotatingError(token=token.label)
    return rotation


def _write_unbuffered(secret: str) -> None:
    """Write `secret` to stdout unbuffered, so that a closed pipe fails here and not at exit."""
    os.write(sys.stdout.fileno(), f"{secret}\n".encode())
