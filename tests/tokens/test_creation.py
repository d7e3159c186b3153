import pytest
import requests

from dashboard.audit.models import AuditEntry
from dashboard.core.errors import TokendeckError
from dashboard.core.fingerprints import load_fingerprint_function
from dashboard.tokens.creation import create_token
from dashboard.tokens.errors import (
    InvalidScopeError,
    NoFreeSlotError,
    OwnerTooLongError,
    TokenAlreadyCreatedError,
    TokenNoteTooLongError,
    WorkspaceNotBoundError,
)
from dashboard.tokens.jobs import sync_tokens
from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Token, TokenCreation

TOKEN_LIST_PATH, TOKEN_PATH = "/v1/api-tokens", "/v1/api-tokens/*"
WORKSPACE_ID = "dddddddd-0000-4000-8000-000000000001"


@pytest.fixture
def create_test_token(connected, actor):
    def create_with_defaults(**arguments):
        return create_token(
            **{"key": "k", "name": "new", "workflow_ids": [], **arguments}, actor=actor
        )

    return create_with_defaults


def get_token_names(sandbox):
    return sorted(remote.name for remote in sandbox.tokens.values())


def test_create_token_returns_valid_secret_and_stores_fingerprint(
    connected, token, create_test_token
):
    scope = [connected.workflows[0].id]
    new_token = create_test_token(
        name="x" * 100, limit=75, workflow_ids=scope, owner="Growth", predecessor=token
    )
    headers = {"Authorization": f"Bearer {new_token.secret}"}
    assert requests.get(f"{connected.url}/v1/api/workflows", headers=headers, timeout=30).ok
    sync_tokens()
    stored = Token.objects.get(
        credential__fingerprint=load_fingerprint_function()(new_token.secret.encode())
    )
    assert (stored.name, stored.rate_limit, stored.workflow_ids) == ("x" * 100, 75, scope)
    assert (stored.owner, stored.predecessor) == ("Growth", token)
    assert AuditEntry.objects.get(subject_id=stored.nodaro_id).action == "token.create"
    assert new_token.secret not in repr(new_token)


def test_create_token_rejects_repeated_key(connected, create_test_token):
    first = create_test_token()
    with pytest.raises(TokenAlreadyCreatedError) as raised:
        create_test_token()
    assert raised.value.params == {"token_id": first.token.pk, "token": first.token.label}
    assert get_token_names(connected) == ["new"]


@pytest.mark.parametrize(
    "fault", ["lose_response", "drop_connection", "return_error", "return_html"]
)
@pytest.mark.parametrize("call", [("POST", TOKEN_LIST_PATH), ("PATCH", TOKEN_PATH)])
def test_create_token_fault_frees_slot_and_keeps_same_name_token(
    connected, create_test_token, fault, call
):
    same_name_token = connected.add_token("new")
    getattr(connected.faults, fault)(*call, times=1)
    with pytest.raises(TokendeckError):
        create_test_token()
    assert list(connected.tokens) == [same_name_token.id]
    assert AuditEntry.objects.get(action="token.create", actor_kind="person").failure
    retried = create_test_token()
    assert set(connected.tokens) == {same_name_token.id, retried.token.nodaro_id}


@pytest.mark.parametrize("call", [("POST", TOKEN_LIST_PATH), ("PATCH", TOKEN_PATH)])
def test_sync_deletes_orphan_left_by_outage(connected, create_test_token, call):
    connected.faults.lose_response(*call, times=1)
    connected.faults.drop_connection("GET", TOKEN_LIST_PATH, after=1, times=1)
    with pytest.raises(TokendeckError):
        create_test_token()
    assert len(connected.tokens) == 1
    refresh_tokens()
    sync_tokens()
    assert (get_token_names(connected), Token.objects.count()) == ([], 0)
    assert AuditEntry.objects.first().action == "token.discard"


def test_sync_deletes_orphan_created_after_timeout(connected, create_test_token):
    connected.faults.drop_connection("POST", TOKEN_LIST_PATH, times=1)
    with pytest.raises(TokendeckError):
        create_test_token()
    create_test_token()
    connected.add_token(connected.find_calls("POST", TOKEN_LIST_PATH)[0].body["name"])
    sync_tokens()
    assert get_token_names(connected) == ["new"]


def test_sync_never_treats_used_token_as_orphan(connected, create_test_token):
    remote = connected.add_token("delivered after the backup")
    TokenCreation.objects.create(key="k", marker="[tokendeck 0]", nodaro_id=remote.id)
    requests.get(f"{connected.url}/v1/me", headers=remote.headers, timeout=30).raise_for_status()
    sync_tokens()
    assert Token.objects.get().nodaro_id in connected.tokens


def test_create_token_at_quota_sends_no_create_call(connected, create_test_token):
    for index in range(10):
        connected.add_token(f"token {index}")
    with pytest.raises(NoFreeSlotError):
        create_test_token()
    assert connected.find_calls("POST", TOKEN_LIST_PATH) == []


def test_create_token_rejects_deleted_workflow(connected, create_test_token):
    deleted_workflow = connected.workflows[0]
    connected.delete_workflow(deleted_workflow)
    with pytest.raises(InvalidScopeError) as raised:
        create_test_token(workflow_ids=[deleted_workflow.id])
    assert (raised.value.workflow_ids, get_token_names(connected)) == ([deleted_workflow.id], [])


def test_create_token_binds_workspace(connected, create_test_token):
    assert create_test_token(workspace_id=WORKSPACE_ID).token.workspace_id == WORKSPACE_ID


def test_create_token_deletes_token_if_workspace_is_not_bound(connected, create_test_token):
    connected.is_old_version = True
    with pytest.raises(WorkspaceNotBoundError):
        create_test_token(workspace_id=WORKSPACE_ID)
    assert get_token_names(connected) == []


@pytest.mark.parametrize(
    ("values", "error_class"),
    [({"owner": "x" * 101}, OwnerTooLongError), ({"note": "x" * 2001}, TokenNoteTooLongError)],
)
def test_create_token_rejects_long_text_before_api_call(
    connected, create_test_token, values, error_class
):
    with pytest.raises(error_class):
        create_test_token(**values)
    assert connected.find_calls("POST", TOKEN_LIST_PATH) == []
