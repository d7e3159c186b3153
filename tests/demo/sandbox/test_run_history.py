import pytest

PATH = "/supabase/rest/v1/workflow_executions"


@pytest.mark.parametrize(("direction", "operator"), [("asc", "gt"), ("desc", "lt")])
def test_keyset_pagination_returns_each_run_once_with_equal_timestamps(
    sandbox, clock, call_sandbox, direction, operator
):
    token = sandbox.add_token("checkout")
    runs = [sandbox.add_run(token, at=clock.now - (index // 3) / 7) for index in range(20)]
    sandbox.add_run(trigger="manual")
    sandbox.history_page_size = 4
    query = {"trigger_type": "eq.api", "order": f"created_at.{direction},id.{direction}"}

    rows = []
    while page := call_sandbox("GET", PATH, limit=1000, **query).json():
        rows += page
        created_at, last_id = page[-1]["created_at"], page[-1]["id"]
        query["or"] = (
            f"(created_at.{operator}.{created_at},and(created_at.eq.{created_at},id.{operator}.{last_id}))"
        )

    runs.sort(key=lambda run: (run.created_at, run.id), reverse=direction == "desc")
    assert [row["id"] for row in rows] == [run.id for run in runs]
    assert rows[0]["trigger_data"] == {"apiTokenId": token.id}


def test_finished_run_shows_outcome_and_credits(sandbox, clock, call_sandbox):
    run = sandbox.add_run(outcome="failed", credits=7)
    sandbox.add_run()
    query = {"id": f"in.({run.id},gone)", "select": "status,total_credits_used"}

    assert call_sandbox("GET", PATH, **query).json() == [
        {"status": "running", "total_credits_used": 0}
    ]
    clock.now += 1
    assert call_sandbox("GET", PATH, **query).json() == [
        {"status": "failed", "total_credits_used": 7}
    ]


def test_only_platform_admin_sees_other_users_runs(sandbox, call_sandbox):
    other_user = sandbox.add_user("other@example.com")
    sandbox.add_run(workflow=sandbox.add_workflow("Other workflow", user=other_user))

    assert call_sandbox("GET", PATH).json() == []
    sandbox.user.is_admin = True
    assert len(call_sandbox("GET", PATH).json()) == 1
    assert call_sandbox("GET", PATH, user_id=f"eq.{sandbox.user.id}").json() == []


def test_unencoded_plus_in_timestamp_is_rejected(call_sandbox):
    assert (
        call_sandbox("GET", f"{PATH}?created_at=gte.2027-01-01T00:00:00+00:00").json()["code"]
        == "22007"
    )


@pytest.mark.parametrize(
    ("variant", "status"),
    [("forbidden", 403), ("missing", 404), ("no_column", 400), ("empty", 200)],
)
def test_inaccessible_history_hides_runs_that_executions_route_lists(
    sandbox, call_sandbox, variant, status
):
    run = sandbox.add_run()
    sandbox.history = variant

    response = call_sandbox("GET", PATH)

    assert response.status_code == status
    assert run.id not in response.text
    assert run.id in call_sandbox("GET", "/v1/executions").text
