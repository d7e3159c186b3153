"""Storing a leak report and disabling the token, without the rotation or tokens lease."""

from contextlib import suppress

from django.db import Error, transaction
from django.utils import timezone

from dashboard.account import login
from dashboard.account.errors import convert_nodaro_errors
from dashboard.account.models import Connection
from dashboard.audit.actors import Actor
from dashboard.audit.redaction import redact_secrets
from dashboard.core.errors import TokendeckError
from dashboard.core.lock_timeout import limit_lock_wait
from dashboard.core.write_probe import probe_write
from dashboard.nodaro import auth
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.schemas import NodaroToken
from dashboard.rotation import errors
from dashboard.rotation.audit_actions import RotationAction
from dashboard.rotation.models import Rotation
from dashboard.tokens import mirror
from dashboard.tokens.audit_actions import record_token_action
from dashboard.tokens.errors import ChangeNotAppliedError, TokenDeletedError
from dashboard.tokens.models import Token
from dashboard.tokens.services import mark_token_leaked


def contain_leak(token: Token, actor: Actor, reason: str) -> tuple[Rotation, TokendeckError | None]:
    """Store the report, then disable `token`. Return the rotation and the disable's error, if any.

    If the database rejects writes, disable `token` anyway and raise `LeakNotRecordedError`.
    """
    try:
        with limit_lock_wait():
            rotation = _store_report(token, actor, reason)
    except Error:
        return _disable_then_store(token, actor, reason), None
    try:
        disable_leaked_token(rotation, actor)
    except TokendeckError as error:
        return rotation, error
    return rotation, None


def disable_leaked_token(rotation: Rotation, actor: Actor) -> None:
    """Disable `rotation.old` at Nodaro, whatever the mirror says, and then store the response."""
    if rotation.old.is_deleted:
        return
    remote = _send_disable(rotation.old, can_write=True)
    try:
        _store_disable(rotation, remote, actor)
    except Error as error:
        raise errors.LeakNotRecordedError(token=rotation.old.label) from error


def disable_without_recording(token: Token) -> NodaroToken:
    """Disable `token` with no database write. Raise `LeakNotContainedError` on failure."""
    try:
        return _send_disable(token, can_write=False)
    except TokendeckError as error:
        cause = errors.DatabaseWriteError(cause=error)
        raise errors.LeakNotContainedError(cause=cause, token=token.label) from error


def is_database_writable() -> bool:
    try:
        probe_write()
    except Error:
        return False
    return True


def _disable_then_store(token: Token, actor: Actor, reason: str) -> Rotation:
    remote = disable_without_recording(token)
    try:  # With the usual lock timeout, as the database may only have been busy.
        rotation = _store_report(token, actor, reason)
        _store_disable(rotation, remote, actor)
    except Error as error:
        raise errors.LeakNotRecordedError(token=token.label) from error
    return rotation


@transaction.atomic
def _store_report(token: Token, actor: Actor, reason: str) -> Rotation:
    """Return the token's leak rotation. A repeated report changes nothing."""
    token.refresh_from_db(from_queryset=Token.objects.select_for_update())
    rotation = Rotation.objects.in_progress().filter(old=token).first()
    if rotation is None:
        if token.is_deleted:
            raise TokenDeletedError(token=token.label)
        rotation = Rotation.objects.create_for_token(token, actor, reason)
    if rotation.is_leak:
        return rotation
    rotation.save_fields(
        is_leak=True,
        was_disabled=not token.is_active,
        reason=redact_secrets(reason) or rotation.reason,
    )
    mark_token_leaked(token)
    record_token_action(token, actor=actor, action=RotationAction.LEAK, reason=reason)
    if token.is_usable:
        mirror.set_pending_change(token, "is_active", False, actor=actor, reason=rotation.reason)
    return rotation


@transaction.atomic
def _store_disable(rotation: Rotation, remote: NodaroToken, actor: Actor) -> None:
    token = rotation.old
    token.refresh_from_db(from_queryset=Token.objects.select_for_update())
    if token.is_usable:
        mirror.set_pending_change(token, "is_active", False, actor=actor, reason=rotation.reason)
        mirror.store_token(token, remote)
    rotation.save_fields(disable_after=None, failure=None, failed_at=None)


def _send_disable(token: Token, *, can_write: bool) -> NodaroToken:
    with convert_nodaro_errors():
        remote = _build_api(can_write=can_write).update_token(token.nodaro_id, is_active=False)
    if remote.is_active:
        raise ChangeNotAppliedError
    return remote


def _build_api(*, can_write: bool) -> NodaroApi:
    """Return a client that records no connection health, and works without database writes."""
    connection = Connection.get_current()
    login.require_login(connection)

    def get_access_token(*, rejected: str | None = None) -> str:
        if can_write:
            with suppress(Error):
                return login.get_access_token(rejected=rejected)
        jwt: str = connection.access_token
        if jwt != rejected and connection.expires_at and timezone.now() < connection.expires_at:
            return jwt
        # The new refresh token cannot be stored, so the account may need reconnecting later.
        return auth.refresh_login(connection.instance, connection.refresh_token).access_token

    return NodaroApi(connection.instance, connection.account_id, get_access_token)
