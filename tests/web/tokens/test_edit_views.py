import json

import pytest

from dashboard.audit.models import AuditEntry
from dashboard.tokens.models import Token
from dashboard.tokens.services import rename_token


def test_edit_views_require_admin(client, client_as_support, connected, token):
    pages = ["limit", "edit", "scope", "disable", "enable", "delete"]
    call_count = len(connected.calls)
    for url in ["/tokens/new/", *(f"/tokens/{token.pk}/{page}/" for page in pages)]:
        for method in ("GET", "POST"):
            assert client_as_support.generic(method, url).status_code == 403
            assert client.generic(method, url).status_code == 302
    assert len(connected.calls) == call_count


def test_edit_views_return_404_for_out_of_range_id(client_as_admin):
    for page in ("limit", "edit", "scope", "disable", "enable", "delete"):
        assert client_as_admin.get(f"/tokens/{10**30}/{page}/").status_code == 404


def test_saving_note_keeps_concurrent_rename(client_as_admin, token, actor):
    url = f"/tokens/{token.pk}/edit/"
    assert 'name="initial-name" value="checkout"' in client_as_admin.get(url).text
    rename_token(token=token, name="shop", actor=actor)
    client_as_admin.post(url, {"name": "checkout", "initial-name": "checkout", "note": "n8n"})
    assert (Token.objects.get().note, token.remote.name) == ("n8n", "shop")
    client_as_admin.post(url, {"name": "store", "initial-name": "shop"})
    assert (Token.objects.get().note, token.remote.name) == ("n8n", "store")


def test_scope_changes_only_with_explicit_current_selection(client_as_admin, connected, token):
    url, selected_ids = f"/tokens/{token.pk}/scope/", [connected.workflows[0].id]
    client_as_admin.post(
        url, {"scope_kind": "workflows", "workflow_ids": selected_ids, "expected_value": "[]"}
    )
    assert list(token.remote.workflow_ids) == selected_ids

    empty_response = client_as_admin.post(
        url, {"scope_kind": "workflows", "expected_value": json.dumps(selected_ids)}
    )
    assert "Choose at least one" in empty_response.text
    stale_response = client_as_admin.post(url, {"scope_kind": "account", "expected_value": "[]"})
    assert f"Another user changed the scope to {connected.workflows[0].name}" in stale_response.text
    assert list(token.remote.workflow_ids) == selected_ids

    client_as_admin.post(url, {"scope_kind": "account", "expected_value": json.dumps(selected_ids)})
    assert not token.remote.workflow_ids


def test_picker_keeps_unlisted_workflow(client_as_admin, create_local_token):
    token = create_local_token(workflow_ids=["sub-workflow"])
    page = client_as_admin.get(f"/tokens/{token.pk}/scope/").text
    assert 'value="sub-workflow" id="id_workflow_ids_0" checked' in page
    assert "(not listed)" in page


@pytest.mark.parametrize("page", ["disable", "delete"])
def test_confirmation_page_shows_recent_usage(client_as_admin, create_local_token, traffic, page):
    token = create_local_token(owner="Payments")
    url = f"/tokens/{token.pk}/{page}/"
    assert "No recorded usage of this token." in client_as_admin.get(url).text
    traffic.send_requests(token, address="10.0.4.7")
    traffic.flush_and_ingest()
    html = client_as_admin.get(url).text
    expected = ["This token was used", "10.0.4.7", "Payments", token.prefix, "/rotations/start/"]
    assert [text for text in expected if text not in html] == []


def test_disable_enable_and_delete_apply_and_record_reason(client_as_admin, connected, token):
    for page, is_active in (("disable", False), ("enable", True)):
        client_as_admin.post(f"/tokens/{token.pk}/{page}/", {"reason": f"To {page}"})
        assert (token.remote.is_active, AuditEntry.objects.first().reason) == (
            is_active,
            f"To {page}",
        )
    response = client_as_admin.post(f"/tokens/{token.pk}/delete/", follow=True)
    assert "The token is deleted." in response.text
    assert not connected.tokens
