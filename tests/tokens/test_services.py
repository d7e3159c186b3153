import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone, translation
from time_machine import travel

from dashboard.account.errors import NodaroCallError
from dashboard.audit.models import AuditEntry
from dashboard.core.errors import TokendeckError
from dashboard.tokens import services
from dashboard.tokens.errors import (
    ChangeOutcomeUnknownError,
    ChangeUnconfirmedError,
    InvalidLimitError,
    InvalidScopeError,
    LimitConflictError,
    OwnerTooLongError,
    ScopeConflictError,
    SecretInTextError,
    TokenDeletedError,
    TokenLeakedError,
    TokenNoteTooLongError,
)
from dashboard.tokens.jobs import settle_overdue_changes, sync_tokens
from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Token
from dashboard.tokens.unconfirmed import UNCONFIRMED_CHANGE_TTL
from dashboard.tuning.services import set_limit

TOKEN_PATH = "/v1/api-tokens/*"


def get_patch_bodies(sandbox):
    return [call.body for call in sandbox.find_calls("PATCH", TOKEN_PATH)]


def settle_after_timeout():
    with travel(timezone.now() + UNCONFIRMED_CHANGE_TTL):
        settle_overdue_changes()


def assert_failed_and_unchanged(token, attempted_limit):
    token.refresh_from_db()
    entry = AuditEntry.objects.first()
    assert (token.rate_limit, token.is_propagating) == (30, False)
    assert (entry.old, entry.new, bool(entry.failure)) == (30, attempted_limit, True)
    assert not token.limit_changes.exists()


def test_set_limit_sends_one_field_audits_and_propagates_for_60_s(
    connected, token, actor, time_machine
):
    set_limit(token=token, limit=60, expected_limit=30, actor=actor, reason="Launch")
    assert get_patch_bodies(connected) == [{"rateLimit": 60}]
    entry = AuditEntry.objects.first()
    assert (entry.actor_label, entry.old, entry.new, entry.reason) == (actor.name, 30, 60, "Launch")
    assert token.limit_changes.get().actor_label == actor.name
    assert token.is_propagating
    time_machine.move_to(timezone.now() + timedelta(seconds=61))
    assert not token.is_propagating


def test_invalid_limit_is_audited_without_api_call(connected, token, actor):
    call_count = len(connected.calls)
    with pytest.raises(InvalidLimitError):
        set_limit(token=token, limit="121", actor=actor)
    assert len(connected.calls) == call_count
    assert_failed_and_unchanged(token, "121")


def test_setting_current_value_is_noop(connected, token, actor):
    entry_count = AuditEntry.objects.count()
    set_limit(token=token, limit=30, expected_limit=10, actor=actor)
    services.enable_token(token=token, actor=actor)
    assert (get_patch_bodies(connected), AuditEntry.objects.count()) == ([], entry_count)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (
            lambda faults: faults.return_error("PATCH", TOKEN_PATH, 403, code="access_blocked"),
            {"code": "nodaro_call_failed", "reason": "access_blocked"},
        ),
        (
            lambda faults: faults.return_error("PATCH", TOKEN_PATH, 500),
            {"code": "nodaro_call_failed", "status": 500},
        ),
        (
            lambda faults: faults.drop_connection("PATCH", TOKEN_PATH),
            {"code": "nodaro_call_failed", "reason": "no_answer"},
        ),
        (
            lambda faults: faults.return_html("GET", "/v1/api-tokens"),
            {"code": "nodaro_call_failed", "reason": "not_nodaro"},
        ),
        (lambda faults: faults.ignore_patch(), {"code": "change_not_applied"}),
    ],
)
def test_unconfirmed_change_fails(connected, token, actor, fault, expected):
    fault(connected.faults)
    with pytest.raises(TokendeckError) as raised:
        set_limit(token=token, limit=60, actor=actor)
    failure = getattr(raised.value, "cause", raised.value)
    assert {name: getattr(failure, name) for name in expected} == expected
    settle_after_timeout()
    assert_failed_and_unchanged(token, 60)


def test_stored_failure_renders_in_reader_language(connected, token, actor):
    connected.faults.drop_connection("PATCH", TOKEN_PATH)
    with translation.override("ko"):
        with pytest.raises(TokendeckError) as raised:
            set_limit(token=token, limit=60, actor=actor)
        settle_after_timeout()
        stored = AuditEntry.objects.get(action="token.limit").failure
        korean_message = str(stored)
        assert str(raised.value.cause) == korean_message
    assert str(stored) == str(NodaroCallError(reason="no_answer")) != korean_message


def test_lost_response_is_reconciled_by_rereading(connected, token, actor):
    connected.faults.lose_response("PATCH", TOKEN_PATH)
    set_limit(token=token, limit=60, actor=actor)
    assert (token.rate_limit, len(get_patch_bodies(connected))) == (60, 1)
    assert AuditEntry.objects.get(action="token.limit").actor_name == actor.name


def test_failed_reread_raises_outcome_unknown(connected, token, actor):
    connected.faults.lose_response("PATCH", TOKEN_PATH)
    connected.faults.drop_connection("GET", "/v1/api-tokens", after=1, times=1)
    with pytest.raises(ChangeOutcomeUnknownError) as raised:
        set_limit(token=token, limit=60, actor=actor)
    assert (
        raised.value.cause.reason == token.unconfirmed_changes.get().failure.reason == "no_answer"
    )
    assert (Token.objects.get().rate_limit, token.limit_changes.count()) == (30, 0)
    refresh_tokens()
    assert Token.objects.get().rate_limit == 60
    settle_after_timeout()
    entry = AuditEntry.objects.get(action="token.limit")
    assert (entry.actor_name, entry.old, entry.new, entry.failure) == (actor.name, 30, 60, None)


@pytest.mark.parametrize("change", [services.disable_token, services.delete_token])
def test_change_found_by_later_sync_keeps_actor(connected, token, actor, change):
    connected.faults.lose_response("*", TOKEN_PATH)
    connected.faults.drop_connection("GET", "/v1/api-tokens", after=1, times=1)
    with pytest.raises(ChangeOutcomeUnknownError):
        change(token=token, actor=actor, reason="Unused")
    refresh_tokens()
    entry = AuditEntry.objects.first()
    assert (entry.actor_label, entry.reason, entry.failure) == (actor.name, "Unused", None)


@pytest.mark.parametrize("status", [403, 500])
def test_remote_change_after_rejected_attempt_is_attributed_to_nodaro(
    connected, token, actor, status
):
    connected.faults.return_error("PATCH", TOKEN_PATH, status)
    with pytest.raises(TokendeckError):
        set_limit(token=token, limit=60, actor=actor)
    connected.update_token(token.remote, rate_limit=60)
    refresh_tokens()
    assert AuditEntry.objects.first().actor_label == "Found at Nodaro"


def test_set_limit_rejects_stale_expected_limit(connected, token, actor):
    connected.update_token(token.remote, rate_limit=90)
    with pytest.raises(LimitConflictError) as raised:
        set_limit(token=token, limit=60, expected_limit=30, actor=actor)
    assert (get_patch_bodies(connected), token.rate_limit, raised.value.current) == ([], 90, 90)


@pytest.mark.postgresql
def test_concurrent_set_limit_applies_one_and_rejects_other(connected, token, actor):
    barrier = threading.Barrier(2)

    def save_limit(limit):
        instance = Token.objects.get()
        barrier.wait()
        try:
            set_limit(token=instance, limit=limit, expected_limit=30, actor=actor)
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(save_limit, limit) for limit in (60, 90)]
    assert {type(future.exception()) for future in futures} == {type(None), LimitConflictError}
    assert len(get_patch_bodies(connected)) == 1


def test_set_limit_rejects_remotely_deleted_token(connected, token, actor):
    connected.delete_token(token.remote)
    with pytest.raises(TokenDeletedError):
        set_limit(token=token, limit=60, actor=actor)


def test_deleted_workflow_blocks_only_scope_change(connected, add_token, actor):
    deleted, retained, added = connected.workflows
    token = add_token("scoped", workflow_ids=[deleted.id, retained.id])
    connected.delete_workflow(deleted)
    set_limit(token=token, limit=60, actor=actor)
    with pytest.raises(InvalidScopeError) as raised:
        services.set_scope(token=token, workflow_ids=[deleted.id, added.id], actor=actor)
    assert raised.value.params == {"workflow_ids": [deleted.id], "names": [deleted.name]}
    services.set_scope(token=token, workflow_ids=[added.id], actor=actor)
    assert list(token.remote.workflow_ids) == token.workflow_ids == [added.id]
    assert AuditEntry.objects.first().new == {added.id: added.name}


def test_rename_disable_and_enable_update_nodaro(connected, token, actor):
    services.rename_token(token=token, name=" shop ", actor=actor)
    assert not token.is_propagating
    services.disable_token(token=token, actor=actor)
    assert token.retired_at
    assert token.is_propagating
    services.enable_token(token=token, actor=actor)
    assert token.retired_at is None
    assert get_patch_bodies(connected) == [
        {"name": "shop"},
        {"isActive": False},
        {"isActive": True},
    ]


def test_deletion_with_lost_response_is_audited_once(connected, token, actor):
    connected.faults.lose_response("DELETE", TOKEN_PATH)
    services.delete_token(token=token, actor=actor)
    services.delete_token(token=token, actor=actor)
    assert token.is_deleted
    assert AuditEntry.objects.get(action="token.delete").actor_name == actor.name


def test_undelivered_deletion_keeps_token(connected, token, actor):
    connected.faults.drop_connection("DELETE", TOKEN_PATH)
    with pytest.raises(ChangeUnconfirmedError) as raised:
        services.delete_token(token=token, actor=actor)
    assert raised.value.cause.reason == "no_answer"
    settle_after_timeout()
    assert Token.objects.exclude_deleted().get() == token
    assert AuditEntry.objects.get(action="token.delete").failure


def test_owner_and_note_are_local_and_survive_sync(connected, token, actor):
    call_count = len(connected.calls)
    services.set_owner_and_note(token=token, owner="Payments", note="", actor=actor)
    assert len(connected.calls) == call_count
    assert AuditEntry.objects.first().new == {"owner": "Payments"}
    sync_tokens()
    assert Token.objects.get().owner == "Payments"


def test_set_owner_and_note_rejects_secret(token, actor):
    with pytest.raises(SecretInTextError):
        services.set_owner_and_note(token=token, owner="", note=token.remote.secret, actor=actor)
    assert Token.objects.get().note == ""


def test_set_scope_reports_concurrent_change(connected, token, actor):
    first, second, _ = connected.workflows
    services.set_scope(token=token, workflow_ids=[first.id], actor=actor)
    with pytest.raises(ScopeConflictError):
        services.set_scope(
            token=token, workflow_ids=[second.id], expected_workflow_ids=[], actor=actor
        )
    stored = AuditEntry.objects.first().failure
    assert stored.params == {"current": [first.id], "names": [first.name]}
    assert f"scope to {first.name}." in str(stored)


def test_enable_token_rejects_leaked_token_through_stale_instance(connected, token, actor):
    services.disable_token(token=token, actor=actor)
    services.mark_token_leaked(Token.objects.get())
    sync_tokens()
    with pytest.raises(TokenLeakedError):
        services.enable_token(token=token, actor=actor)
    assert get_patch_bodies(connected) == [{"isActive": False}]
    assert AuditEntry.objects.get(action="token.enable").failure.code == "token_leaked"


def test_mark_token_leaked_keeps_first_report_time(frozen_clock, token):
    reported_at = timezone.now()
    services.mark_token_leaked(token)
    frozen_clock.shift(60)
    services.mark_token_leaked(token)
    assert token.leaked_at == reported_at


def test_set_owner_and_note_rejects_deleted_token(token, actor):
    services.delete_token(token=Token.objects.get(), actor=actor)
    with pytest.raises(TokenDeletedError):
        services.set_owner_and_note(token=token, owner="Payments", note="", actor=actor)
    assert Token.objects.get().owner == ""


@pytest.mark.parametrize(
    ("field", "max_length", "error_class"),
    [("owner", 100, OwnerTooLongError), ("note", 2000, TokenNoteTooLongError)],
)
def test_set_owner_and_note_enforces_max_length(token, actor, field, max_length, error_class):
    values = {"owner": "", "note": "", field: "x" * max_length}
    services.set_owner_and_note(token=token, actor=actor, **values)
    with pytest.raises(error_class):
        services.set_owner_and_note(
            token=token, actor=actor, **values | {field: "y" * (max_length + 1)}
        )
    assert getattr(Token.objects.get(), field) == values[field]
