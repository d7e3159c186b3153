"""Connecting to Nodaro, disconnecting from it, and erasing the account's data."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy

from dashboard.account import signals
from dashboard.account.addresses import clean_pasted_text
from dashboard.account.client import HEALTHY_FIELDS
from dashboard.account.credentials import CookieCredentials, SignInCredentials
from dashboard.account.discovery import list_connection_risks
from dashboard.account.errors import (
    AccountIdChangedError,
    AccountMismatchError,
    ErasureInProgressError,
    ErasureNotConfirmedError,
    LoginNotRevokedError,
    LoginRejectedError,
    NoAccountToEraseError,
    SupabaseNotConfiguredError,
    UnconfirmedRiskError,
    convert_nodaro_errors,
)
from dashboard.account.login import EMPTY_LOGIN_FIELDS, build_login_fields, get_access_token
from dashboard.account.models import Connection, ConnectionState
from dashboard.account.revocation import is_separate_login, revoke_detached_login
from dashboard.audit.actions import AuditAction
from dashboard.audit.actors import SYSTEM_ACTOR, Actor
from dashboard.audit.services import audit_failures, record_audit_entry
from dashboard.core.errors import TokendeckError
from dashboard.nodaro import auth
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import (
    LoginExpiredError,
    NodaroError,
    NotConnectedError,
    SignInUnavailableError,
)
from dashboard.nodaro.instance import NodaroInstance

DISCONNECTED_FIELDS = {**EMPTY_LOGIN_FIELDS, **HEALTHY_FIELDS, "state": ConnectionState.NONE}

type WarningHandler = Callable[[TokendeckError], object]


class ConnectionAction(AuditAction):
    CONNECT = "connection.connect", gettext_lazy("Connected to Nodaro")
    DISCONNECT = "connection.disconnect", gettext_lazy("Disconnected from Nodaro")
    REVOKE_LOGIN = "connection.revoke_login", gettext_lazy("Revoked the previous Nodaro login")
    START_ERASURE = "connection.start_erasure", gettext_lazy("Started erasing the account’s data")
    FINISH_ERASURE = "connection.finish_erasure", gettext_lazy("Erased the account’s data")


def connect_account(
    *,
    actor: Actor,
    instance: NodaroInstance,
    credentials: SignInCredentials,
    confirmed: bool = False,
    on_warning: WarningHandler | None = None,
) -> Connection:
    """Sign in, store the login and run the first sync. A failure leaves the connection unchanged.

    `confirmed` means that the admin has accepted `list_connection_risks(instance)`. A replaced
    login is revoked, and `on_warning` is called if that fails.
    """
    if Connection.get_current().is_erasing:
        raise ErasureInProgressError
    is_cookie = isinstance(credentials, CookieCredentials)
    if not instance.has_supabase:
        raise SupabaseNotConfiguredError
    if not confirmed and (risks := list_connection_risks(instance)):
        raise UnconfirmedRiskError(risk=risks[0])
    record_entry = partial(
        record_audit_entry,
        actor=actor,
        action=ConnectionAction.CONNECT,
        subject_label=instance.address,
    )
    with audit_failures(record_entry):
        with convert_nodaro_errors():
            login = credentials.sign_in(instance)
        try:
            _check_token_access(instance, login)
            previous = _save_connection(actor, instance, login)
        except TokendeckError:
            # A cookie's login is shared with a browser, so it must not be revoked.
            if not is_cookie:
                with suppress(NodaroError):
                    auth.sign_out(instance, login.access_token)
            raise
    if previous.has_login and is_separate_login(previous, login, is_cookie=is_cookie):
        if previous.supabase_url == instance.supabase_url:
            previous.anon_key = instance.anon_key  # The previous key may have been replaced.
        _revoke_previous_login(actor, previous, on_warning)
    signals.connected.send(Connection)
    return Connection.get_current()


def disconnect_account(*, actor: Actor) -> bool:
    """Erase the login unconditionally, and return whether Nodaro is known to have revoked it."""
    connection = Connection.get_current()
    if connection.state == ConnectionState.NONE:
        return True
    is_revoked = _revoke_login(connection.instance)
    with transaction.atomic():
        Connection.objects.update(**DISCONNECTED_FIELDS)
        _record_account_entry(actor, ConnectionAction.DISCONNECT, connection)
    return is_revoked


def start_erasure(
    *, actor: Actor, confirmation: str, on_warning: WarningHandler | None = None
) -> None:
    """Revoke the login and mark the account's data for erasure, which the job scheduler performs.

    `confirmation` must be the account's email. `on_warning` is called if revocation fails.
    """
    with transaction.atomic():
        previous = Connection.objects.select_for_update().first()
        if previous is None or not previous.account_id:
            raise NoAccountToEraseError
        if clean_pasted_text(confirmation).casefold() != previous.account_email.casefold():
            raise ErasureNotConfirmedError(email=previous.account_email)
        if previous.is_erasing:
            return
        Connection.objects.update(**DISCONNECTED_FIELDS, erasure_started_at=timezone.now())
        _record_account_entry(actor, ConnectionAction.START_ERASURE, previous)
    if previous.has_login:
        _revoke_previous_login(actor, previous, on_warning)


@transaction.atomic
def finish_erasure() -> None:
    """Remove the account from the connection. The URLs are kept for the gateway."""
    previous = Connection.get_current()
    if Connection.objects.exclude(erasure_started_at=None).update(
        account_id="",
        account_email="",
        connected_at=None,
        last_success_at=None,
        timed_steps_paused=False,
        erasure_started_at=None,
    ):
        _record_account_entry(SYSTEM_ACTOR, ConnectionAction.FINISH_ERASURE, previous)


def _record_account_entry(
    actor: Actor,
    action: ConnectionAction,
    connection: Connection,
    *,
    failure: TokendeckError | None = None,
) -> None:
    record_audit_entry(
        actor=actor,
        action=action,
        subject_id=connection.account_id,
        subject_label=connection.account_email,
        failure=failure,
    )


def _revoke_previous_login(
    actor: Actor, previous: Connection, on_warning: WarningHandler | None
) -> None:
    failure = None
    try:
        revoke_detached_login(previous)
    except LoginNotRevokedError as error:
        failure = error
    _record_account_entry(actor, ConnectionAction.REVOKE_LOGIN, previous, failure=failure)
    if failure and on_warning:
        on_warning(failure)


def _check_token_access(instance: NodaroInstance, login: auth.NodaroLogin) -> None:
    api = NodaroApi(instance, login.account.id, lambda rejected=None: login.access_token)
    with convert_nodaro_errors():
        try:
            api.list_tokens()
        except SignInUnavailableError as error:
            raise LoginRejectedError(address=instance.supabase_url) from error


@transaction.atomic
def _save_connection(actor: Actor, instance: NodaroInstance, login: auth.NodaroLogin) -> Connection:
    """Store `login`, and return the row as it was before."""
    previous, _created = Connection.objects.select_for_update().get_or_create()
    if previous.is_erasing:
        raise ErasureInProgressError
    if previous.account_id not in ("", login.account.id):
        if previous.account_email == login.account.email:  # As in a new Supabase project.
            raise AccountIdChangedError(email=login.account.email)
        raise AccountMismatchError(known=previous.account_email, other=login.account.email)
    Connection.objects.update(
        **asdict(instance),
        **build_login_fields(login),
        **HEALTHY_FIELDS,
        account_id=login.account.id,
        account_email=login.account.email,
        connected_at=timezone.now(),
        last_success_at=timezone.now(),
    )
    record_audit_entry(
        actor=actor,
        action=ConnectionAction.CONNECT,
        subject_id=login.account.id,
        subject_label=login.account.email,
        old=previous.address or None,
        new=instance.address,
    )
    return previous


def _revoke_login(instance: NodaroInstance) -> bool:
    try:
        auth.sign_out(instance, get_access_token())
    except LoginExpiredError, NotConnectedError:
        return True
    except NodaroError:
        return False
    return True
