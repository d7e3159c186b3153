from dashboard.demo.sandbox.records import DAY_SECONDS


def test_invitation_batch_over_daily_cap_is_rejected(sandbox, clock, call_sandbox):
    acme = sandbox.add_organization("Acme")
    sandbox.add_invitations(acme, 499)
    sandbox.add_invitations(acme, 100, at=clock.now - DAY_SECONDS)
    path, emails = f"/v1/orgs/{acme.id}/invitations", ["a@example.com", "b@example.com"]

    assert (
        call_sandbox("POST", path, {"emails": emails}).json()["error"]["code"]
        == "bulk_invite_cap_exceeded"
    )
    assert call_sandbox("POST", path, {"emails": emails[:1]}).status_code == 201


def test_list_invitations_filters_by_state_and_paginates(sandbox, clock, call_sandbox):
    acme = sandbox.add_organization("Acme")
    accepted = sandbox.add_invitations(acme, 3, accepted_at=clock.now)
    sandbox.add_invitations(acme, 2)
    path = f"/v1/orgs/{acme.id}/invitations"

    first_page = call_sandbox("GET", path, status="accepted", limit=2).json()
    second_page = call_sandbox(
        "GET", path, status="accepted", limit=2, cursor=first_page["nextCursor"]
    ).json()

    assert [row["id"] for row in first_page["data"] + second_page["data"]] == sorted(
        invitation.id for invitation in accepted
    )
    assert second_page["nextCursor"] is None


def test_list_invitations_rejects_member_role(sandbox, call_sandbox):
    acme = sandbox.add_organization("Acme", role="member")

    assert (
        call_sandbox("GET", f"/v1/orgs/{acme.id}/invitations").json()["error"]["code"]
        == "insufficient_role"
    )


def test_organizations_exist_only_on_cloud_edition(sandbox, call_sandbox):
    assert call_sandbox("GET", "/v1/me").json()["data"]["organizations"] == []

    sandbox.edition = "business"

    assert "organizations" not in call_sandbox("GET", "/v1/me").json()["data"]


def test_app_daily_limit_resets_at_utc_midnight(sandbox, clock, call_sandbox):
    sandbox.app_daily_runs = 1
    clock.now -= clock.now % DAY_SECONDS + 1

    assert [call_sandbox("POST", "/v1/app/poster/run").status_code for _ in range(2)] == [202, 429]
    clock.now += 1
    assert call_sandbox("POST", "/v1/app/poster/run").status_code == 202


def test_fifth_concurrent_video_import_is_rate_limited(clock, call_sandbox):
    statuses = [call_sandbox("POST", "/v1/download-video").status_code for _ in range(5)]
    assert statuses == [200] * 4 + [429]
    clock.now += 30
    assert call_sandbox("POST", "/v1/download-video").status_code == 200


def test_paid_route_returns_503_while_limiter_is_down(sandbox, call_sandbox):
    sandbox.limiter_down = True

    response = call_sandbox("POST", "/v1/video-overlay")

    assert (response.status_code, response.json()["error"]["code"]) == (
        503,
        "rate_limit_unavailable",
    )
