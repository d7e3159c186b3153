"""Behaviour in which newer servers differ from the recorded one."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import time_machine

from dashboard.demo.sandbox.state import SandboxState
from tests.waiting import wait_until


def test_raised_limit_applies_immediately_and_keeps_count(sandbox, call_sandbox):
    token = sandbox.add_token("checkout", 1)
    assert [sandbox.spend_budget(token) for _ in range(2)] == [True, False]

    call_sandbox("PATCH", f"/v1/api-tokens/{token.id}", {"rateLimit": 2})

    assert [sandbox.spend_budget(token) for _ in range(2)] == [True, False]


def test_out_of_scope_request_returns_403_without_spending_budget(sandbox, call_sandbox):
    allowed, other, _ = sandbox.workflows
    token = sandbox.add_token("scoped", workflow_ids=[allowed.id])

    response = call_sandbox("POST", "/v1/api/run", {"workflowId": other.id}, headers=token.headers)

    assert response.json()["error"]["message"].startswith("This API key is limited")
    assert sandbox.get_used_count(token) == 0
    assert call_sandbox("GET", "/v1/me", headers=token.headers).status_code == 403
    assert (
        call_sandbox("POST", f"/v1/workflows/{other.id}/run", headers=token.headers).status_code
        == 403
    )
    assert (
        call_sandbox("POST", f"/v1/workflows/{allowed.id}/run", headers=token.headers).status_code
        == 202
    )


def test_workspace_id_is_ignored_on_create_and_set_by_patch(sandbox, call_sandbox):
    binding = {"workspaceId": str(uuid4())}

    token_id = call_sandbox("POST", "/v1/api-tokens", {"name": "a", **binding}).json()["data"]["id"]
    assert sandbox.tokens[token_id].workspace_id is None

    updated_token = call_sandbox("PATCH", f"/v1/api-tokens/{token_id}", binding).json()["data"]
    assert updated_token["workspaceId"] == binding["workspaceId"]


def test_token_scope_rejects_workspace_workflow(sandbox, call_sandbox):
    shared = sandbox.add_workflow("Shared", workspace_id=str(uuid4()))

    response = call_sandbox("POST", "/v1/api-tokens", {"name": "a", "workflowIds": [shared.id]})

    assert response.json()["error"]["code"] == "invalid_workflow"


def test_wait_run_spends_budget_on_arrival_and_responds_on_completion(sandbox, clock, call_sandbox):
    token, body = sandbox.add_token("checkout"), {"workflowId": sandbox.workflows[0].id}

    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            call_sandbox, "POST", "/v1/api/run", body, headers=token.headers, wait="true"
        )
        wait_until(lambda: sandbox.runs)
        assert (sandbox.get_used_count(token), run.done()) == (1, False)
        clock.now += 200

    assert run.result().json()["status"] == "completed"


def test_limiter_uses_system_clock_and_resets_on_restart():
    nodaro = SandboxState()
    token = nodaro.add_token("checkout")

    with time_machine.travel(1_800_000_000, tick=False) as traveller:
        nodaro.spend_budget(token)
        traveller.shift(45)
        assert (nodaro.get_used_count(token), nodaro.get_reset_seconds(token)) == (1, 15)
        nodaro.simulate_restart()
        assert nodaro.get_used_count(token) == 0
