from dataclasses import replace

import msgspec
import pytest

from dashboard.nodaro import auth, transport
from dashboard.nodaro.api import NodaroApi
from dashboard.nodaro.errors import (
    NodaroHttpError,
    NoResponseError,
    TlsError,
    UnexpectedResponseError,
    UnreachableError,
)
from dashboard.nodaro.instance import discover_instance


@pytest.fixture
def api(sandbox):
    instance = discover_instance(sandbox.url)
    login = auth.sign_in_with_password(instance, email=sandbox.email, password=sandbox.password)
    return NodaroApi(instance, login.account.id, lambda rejected=None: login.access_token)


def create_test_token(api):
    return api.create_token(name="checkout", rate_limit=30, workflow_ids=[])


def test_token_create_list_update_delete(api, sandbox):
    created = create_test_token(api)
    assert created.secret == sandbox.tokens[created.id].secret
    assert created.secret not in repr(created)
    assert [(token.name, token.rate_limit) for token in api.list_tokens()] == [("checkout", 30)]

    changed = api.update_token(created.id, rate_limit=60, is_active=False)
    assert (changed.rate_limit, changed.is_active) == (60, False)

    api.delete_token(created.id)
    assert api.list_tokens() == []


def test_update_token_sends_only_changes_and_rejects_empty_update(api, sandbox):
    token = sandbox.add_token("checkout")
    api.update_token(token.id, rate_limit=60)
    with pytest.raises(ValueError, match="at least one"):
        api.update_token(token.id)
    assert [call.body for call in sandbox.find_calls("PATCH", "*")] == [{"rateLimit": 60}]


def test_list_workflows_does_not_spend_budget(api, sandbox):
    assert len(api.list_workflows()) == 3
    assert sandbox.find_calls("*", "/v1/api/*") == []


def test_get_profile_distinguishes_empty_from_unsupported_organizations(api, sandbox):
    assert api.get_profile().organizations == []
    sandbox.edition = "business"
    assert api.get_profile().organizations is None


def test_list_invitations_paginates_and_drops_emails(api, sandbox):
    organization = sandbox.add_organization("Acme")
    sent = sandbox.add_invitations(organization, 7)
    sandbox.add_invitations(organization, 2, revoked_at=sandbox.get_time())
    sandbox.invitations_page_size = 3

    invitations = api.list_invitations(organization.id, "open")

    assert sorted(invitation.id for invitation in invitations) == sorted(
        invitation.id for invitation in sent
    )
    assert b"@" not in msgspec.json.encode(invitations)


def test_list_invitations_stops_on_repeated_cursor(api, sandbox):
    sandbox.faults.return_error("GET", "/v1/orgs/*", 200, {"data": [], "nextCursor": "same"})
    assert api.list_invitations("acme", "open") == []
    assert len(sandbox.find_calls("GET", "/v1/orgs/*")) == 2


def test_select_own_rows_filters_by_account(api, sandbox):
    run = sandbox.add_run()
    rows = api.select_own_rows("workflow_executions", list[dict], query={"select": "id"})
    assert rows == [{"id": run.id}]
    assert sandbox.calls[-1].query["user_id"] == f"eq.{sandbox.user.id}"


def test_connection_refused_has_no_side_effects(api, sandbox):
    sandbox.stop()
    with pytest.raises(UnreachableError) as raised:
        create_test_token(api)
    assert not raised.value.may_have_acted


def test_lost_response_may_have_acted_and_is_not_retried(api, sandbox):
    sandbox.faults.lose_response("POST", "/v1/api-tokens")
    with pytest.raises(NoResponseError) as raised:
        create_test_token(api)
    assert raised.value.may_have_acted
    assert len(sandbox.tokens) == 1


def test_slow_response_times_out(api, sandbox, monkeypatch):
    monkeypatch.setattr(transport, "READ_TIMEOUT_SECONDS", 0.05)
    sandbox.faults.hold_response("GET", "/v1/api-tokens")
    with pytest.raises(NoResponseError):
        api.list_tokens()


def test_https_to_plaintext_port_raises_tls_error(api, sandbox):
    api.instance = replace(api.instance, api_url=sandbox.url.replace("http:", "https:"))
    with pytest.raises(TlsError):
        api.list_tokens()


def test_redirect_is_not_followed(api, sandbox):
    sandbox.faults.return_error(
        "GET", "/v1/api-tokens", 307, {}, headers={"Location": "/elsewhere"}
    )
    with pytest.raises(UnexpectedResponseError):
        api.list_tokens()
    assert sandbox.find_calls("*", "/elsewhere") == []


@pytest.mark.parametrize("status", [200, 401, 429, 502])
def test_html_response_raises_unexpected_response_error(api, sandbox, status):
    sandbox.faults.return_html("*", "/v1/*", status)
    with pytest.raises(UnexpectedResponseError):
        api.delete_token("any")


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"error": {"code": "limit_reached", "message": "No."}}, "limit_reached"),
        ({"statusCode": 400, "error": "Bad Request", "message": "No."}, "http_400"),
        ({"code": 400, "error_code": "user_banned", "msg": "No."}, "user_banned"),
        ({"code": "42703", "message": "No.", "details": None, "hint": None}, "42703"),
    ],
)
def test_each_error_format_yields_code_and_message(api, sandbox, body, code):
    sandbox.faults.return_error("POST", "/v1/api-tokens", 400, body)
    with pytest.raises(NodaroHttpError) as raised:
        create_test_token(api)
    assert (raised.value.status, raised.value.code, raised.value.message) == (400, code, "No.")
    assert not raised.value.may_have_acted


def test_netrc_does_not_override_authorization_header(api, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password something")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert api.list_tokens() == []
