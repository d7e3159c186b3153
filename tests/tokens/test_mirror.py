from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.db import connection

from dashboard.audit.models import AuditEntry
from dashboard.tokens.creation import create_token
from dashboard.tokens.jobs import sync_tokens, sync_workflows
from dashboard.tokens.models import Token, Workflow
from dashboard.tokens.queries import get_token_audit_entries
from dashboard.tokens.services import delete_token, set_owner_and_note
from dashboard.tuning.services import set_limit
from tests.fixtures.account import connect_to_sandbox


@contextmanager
def run_with_stalled_response(fault, operation):
    """Run the block while `operation` waits in another thread for the response `fault` stalls."""

    def run_operation():
        try:
            return operation()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_operation)
        assert fault.reached.wait(30)
        try:
            yield
        finally:
            fault.clear()
        future.result()


def get_audit_history(token):
    entries = get_token_audit_entries([token]).reverse()
    return list(entries.values_list("action", "actor_kind", "old", "new"))


def test_initial_sync_mirrors_tokens_and_workflows_without_audit_entries(database, sandbox):
    remote = sandbox.add_token("checkout", rate_limit=45)
    connect_to_sandbox(sandbox)
    token = Token.objects.get()
    assert (token.nodaro_id, token.prefix, token.rate_limit) == (remote.id, remote.prefix, 45)
    assert not token.is_propagating
    assert get_audit_history(token) == []
    assert Workflow.objects.count() == 3


def test_sync_mirrors_and_audits_remote_changes_once(connected, token):
    connected.update_token(token.remote, rate_limit=5, name="shop", is_active=False)
    sync_tokens()
    sync_tokens()
    token.refresh_from_db()
    assert (token.name, token.rate_limit, token.is_active) == ("shop", 5, False)
    assert token.is_propagating
    assert token.disabled_at
    assert get_audit_history(token) == [
        ("token.create", "nodaro", None, None),
        ("token.rename", "nodaro", "checkout", "shop"),
        ("token.limit", "nodaro", 30, 5),
        ("token.disable", "nodaro", None, None),
    ]
    change = token.limit_changes.get()
    assert (change.old, change.new, change.actor_label) == (30, 5, "Found at Nodaro")


def test_remote_deletion_frees_slot_and_keeps_history(connected, token, actor):
    set_limit(token=token, limit=60, actor=actor)
    connected.delete_token(token.remote)
    sync_tokens()
    sync_tokens()
    assert not Token.objects.exclude_deleted().exists()
    assert token.limit_changes.count() == 1
    assert [row[0] for row in get_audit_history(token)] == [
        "token.create",
        "token.limit",
        "token.delete",
    ]


def test_sync_in_outage_leaves_mirror_unchanged(connected, token):
    connected.faults.return_html("GET", "/v1/api-tokens")
    sync_tokens()
    assert Token.objects.exclude_deleted().get() == token


@pytest.mark.postgresql
def test_stale_sync_does_not_undo_edit(connected, token, actor):
    with run_with_stalled_response(
        connected.faults.hold_response("GET", "/v1/api-tokens", times=1), sync_tokens
    ):
        set_limit(token=token, limit=60, actor=actor)
        set_owner_and_note(token=token, owner="Payments", note="", actor=actor)
    token.refresh_from_db()
    assert (token.rate_limit, token.owner, token.limit_changes.count()) == (60, "Payments", 1)


@pytest.mark.postgresql
def test_stale_sync_does_not_undo_deletion_or_creation(connected, token, actor):
    with run_with_stalled_response(
        connected.faults.hold_response("GET", "/v1/api-tokens", times=1), sync_tokens
    ):
        delete_token(token=token, actor=actor)
        new = create_token(key="k", name="fresh", workflow_ids=[], actor=actor)
    assert Token.objects.exclude_deleted().get() == new.token


@pytest.mark.postgresql
def test_sync_during_edit_keeps_actor_attribution(connected, token, actor):
    fault = connected.faults.hold_response("PATCH", "/v1/api-tokens/*")
    with run_with_stalled_response(fault, lambda: set_limit(token=token, limit=60, actor=actor)):
        sync_tokens()
    assert AuditEntry.objects.get(action="token.limit").actor_name == actor.name


@pytest.mark.postgresql
def test_sync_during_creation_keeps_new_token(connected, actor):
    fault = connected.faults.hold_response("POST", "/v1/api-tokens")
    with run_with_stalled_response(
        fault, lambda: create_token(key="k", name="new", workflow_ids=[], actor=actor)
    ):
        sync_tokens()
    assert [remote.name for remote in connected.tokens.values()] == ["new"]
    assert Token.objects.get().name == "new"


@pytest.mark.postgresql
def test_unlisted_workflow_keeps_name(connected):
    deleted_workflow = connected.workflows[0]
    connected.delete_workflow(deleted_workflow)
    connected.add_workflow("Thumbnails")
    sync_workflows()
    assert Workflow.objects.get(is_listed=False).name == deleted_workflow.name
    assert Workflow.objects.filter(is_listed=True, name="Thumbnails").exists()
