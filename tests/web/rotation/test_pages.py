import re

import pytest
from django.apps import apps
from django.core import serializers
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from dashboard.rotation import services
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.tokens.services import delete_token, set_owner_and_note
from dashboard.web.rotation.progress import DisableReadiness
from tests.fixtures.users import create_signed_in_client

HTMX_HEADERS = {"HX-Request": "true"}


def find_secret(response):
    match = re.search(r"ndr_[0-9a-f]{64}", response.text)
    return match and match[0]


def dump_database():
    rows = (row for model in apps.get_models() for row in model._base_manager.all())
    return serializers.serialize("python", rows)


def test_start_shows_secret_in_one_response_only(connected, token, client_as_admin):
    response = client_as_admin.post(f"/rotations/start/{token.pk}/", headers=HTMX_HEADERS)
    secret = find_secret(response)

    assert connected.authenticate_token(secret).name == "checkout"
    assert "no-store" in response["Cache-Control"]
    assert not find_secret(client_as_admin.get(response["HX-Replace-Url"]))
    second_response = client_as_admin.post(f"/rotations/start/{token.pk}/", follow=True)
    assert "is already being rotated" in second_response.text
    assert not find_secret(second_response)
    assert len(connected.tokens) == 2
    assert secret[8:] not in str(dump_database())


def test_start_at_quota_lists_least_used_token_first(
    connected, token, add_token, fill_slots, traffic, client_as_admin
):
    just_used, disabled = add_token("busy"), add_token("disabled", is_active=False)
    traffic.send_requests(just_used)  # Not yet reported by Nodaro.
    traffic.flush_and_ingest()
    fill_slots()
    url = f"/rotations/start/{token.pk}/"

    choice_ids = re.findall(r'name="token_to_delete" value="(\d+)"', client_as_admin.get(url).text)
    assert (len(choice_ids), choice_ids[0], choice_ids[-1]) == (
        9,
        str(disabled.pk),
        str(just_used.pk),
    )
    assert "First choose a token to delete" in client_as_admin.post(url).text
    assert (
        "cannot be deleted to free a slot"
        in client_as_admin.post(url, {"token_to_delete": token.pk}).text
    )
    assert not Rotation.objects.exists()

    assert find_secret(client_as_admin.post(url, {"token_to_delete": disabled.pk}))
    assert disabled.nodaro_id not in connected.tokens


def test_start_shows_token_choice_when_quota_reached_after_page_load(
    connected, token, client_as_admin
):
    for index in range(9):
        connected.add_token(f"other-{index}")

    assert "Token to delete" in client_as_admin.post(f"/rotations/start/{token.pk}/").text
    assert not Rotation.objects.exists()


def test_reveal_requires_nonempty_scope_when_no_workflow_remains(
    connected, add_token, client_as_admin
):
    deleted_workflow, other_workflow, _ = connected.workflows
    token = add_token("checkout", workflow_ids=[deleted_workflow.id])
    connected.delete_workflow(deleted_workflow)

    page = client_as_admin.post(f"/rotations/start/{token.pk}/", follow=True).text
    assert "No workflow remains in the old scope" in page
    url = f"/rotations/{Rotation.objects.get().pk}/reveal/"
    assert not find_secret(client_as_admin.post(url))
    assert "Choose at least one" in client_as_admin.post(url, {"scope_kind": "workflows"}).text

    secret = find_secret(
        client_as_admin.post(url, {"scope_kind": "workflows", "workflow_ids": other_workflow.id})
    )
    assert connected.authenticate_token(secret).workflow_ids == [other_workflow.id]


def test_reveal_replaces_lost_secret_at_quota(connected, rotation, fill_slots, client_as_admin):
    fill_slots()

    response = client_as_admin.post(
        f"/rotations/{rotation.pk}/reveal/", {"replaced_token_id": rotation.new.pk}
    )

    assert not connected.authenticate_token(rotation.secret)
    assert connected.authenticate_token(find_secret(response))
    assert "no-store" in response["Cache-Control"]


def test_detail_warns_of_unmigrated_caller_and_reenables_old_token(
    token, rotation, traffic, client_as_admin
):
    traffic.send_requests(token)
    client_as_admin.post(f"/rotations/{rotation.pk}/disable/")
    traffic.flush_and_ingest()
    assert "1 caller has not migrated" in client_as_admin.get(f"/rotations/{rotation.pk}/").text
    traffic.send_requests(token, status=401, counted=False)
    traffic.flush_and_ingest()
    assert "A caller used the old token" in client_as_admin.get(f"/rotations/{rotation.pk}/").text

    client_as_admin.post(f"/rotations/{rotation.pk}/enable/")

    assert token.remote.is_active
    assert Rotation.objects.get().stage == RotationStage.MOVE


def test_detail_ignores_rejected_request_as_usage(token, rotation, traffic, client_as_admin):
    traffic.send_requests(token, status=401, counted=False)
    traffic.flush_and_ingest()

    assert client_as_admin.get(f"/rotations/{rotation.pk}/").text.count("No usage seen") == 2


def test_detail_shows_note_in_migration_step(token, rotate_token, actor, client_as_support):
    set_owner_and_note(token=token, owner="Payments", note="Vault: prod/nodaro", actor=actor)

    page = client_as_support.get(f"/rotations/{rotate_token(token).pk}/").text

    assert "Vault: prod/nodaro" in page.split('id="step-move"')[1].split('id="step-disable"')[0]


@pytest.mark.parametrize("text_format", ["Bearer {}\n", 'TOKEN="{}"\r\n', "“{}”", " {:.8}... "])
def test_leak_search_matches_secret_in_any_format(token, add_token, client_as_admin, text_format):
    add_token("other")

    response = client_as_admin.post(
        "/rotations/leak/", {"text": text_format.format(token.remote.secret)}
    )

    assert "Revoke leaked token checkout" in response.text


@pytest.mark.parametrize("text_format", ["Bearer {}\n", "{} ndr_0000", "nothing of {:.3}"])
def test_leak_search_neither_stores_nor_echoes_text(token, client_as_admin, text_format):
    secret = token.remote.secret

    response = client_as_admin.post("/rotations/leak/", {"text": text_format.format(secret)})

    assert f"/rotations/leak/{token.pk}/" in response.text
    assert secret[8:] not in response.text + str(dump_database())
    assert token.remote.is_active


def test_leak_detail_shows_failed_disable(connected, token, client_as_admin):
    connected.stop()

    page = client_as_admin.post(f"/rotations/leak/{token.pk}/", follow=True).text

    assert "The leaked secret still works" in page
    assert re.search(r"could not be reached\.\s+Retrying automatically", page)


def test_sensitive_actions_require_recent_sign_in(connected, token, rotation, admin):
    client = create_signed_in_client(admin, recent=False)
    connected.calls.clear()
    paths = [f"start/{token.pk}", f"leak/{token.pk}"]
    paths += [f"{rotation.pk}/{step}" for step in ("reveal", "finish", "undo")]

    assert {client.post(f"/rotations/{path}/").status_code for path in paths} == {403}
    assert connected.calls == []


def test_support_sees_rotation_without_actions(token, rotation, client_as_support):
    url = f"/rotations/{rotation.pk}/"

    assert f'action="{url}' not in client_as_support.get(url).text
    for page in ("/rotations/", "/tokens/", f"/tokens/{token.pk}/"):
        assert f'href="{url}"' in client_as_support.get(page).text


@pytest.mark.parametrize("is_leak", [False, True])
def test_detail_has_constant_query_count_and_no_nodaro_calls(
    connected, token, rotation, traffic, client_as_admin, actor, is_leak
):
    def count_queries(caller_count):
        for index in range(caller_count):
            traffic.send_requests(token, address=f"10.0.0.{index}", client="<b>bold</b>")
        traffic.flush_and_ingest()
        with CaptureQueriesContext(connection) as queries:
            assert "&lt;b&gt;bold" in client_as_admin.get(f"/rotations/{rotation.pk}/").text
        return len(queries)

    if is_leak:
        services.report_leak(token=token, actor=actor)
    connected.calls.clear()

    assert count_queries(1) == count_queries(30) <= 40
    assert connected.calls == []


def test_readiness_waits_for_last_used_lag_and_pending_callers(
    frozen_clock, token, rotation, traffic, client_as_support
):
    def get_readiness_after(seconds, *migrated_clients):
        frozen_clock.shift(seconds)
        for client in migrated_clients:
            credential = rotation.new.credential.fingerprint
            traffic.send_requests(rotation.new, credential=credential, client=client)
        traffic.flush_and_ingest()
        page = client_as_support.get(f"/rotations/{rotation.pk}/").text
        readiness = DisableReadiness(re.search(r'id="readiness".*data-announce="(\w+)"', page)[1])
        [current_step] = re.findall(r'id="step-(\w+)"\s+aria-current', page)
        assert current_step == ("disable" if readiness == DisableReadiness.READY else "move")
        return readiness

    traffic.send_requests(token, client="shop")
    traffic.send_requests(token, client="nightly")

    assert get_readiness_after(1) == DisableReadiness.IN_USE
    assert get_readiness_after(120) == DisableReadiness.POSSIBLY_IN_USE
    assert get_readiness_after(300) == DisableReadiness.NEW_UNUSED
    assert get_readiness_after(1, "shop") == DisableReadiness.CALLERS_PENDING
    assert get_readiness_after(1, "nightly") == DisableReadiness.READY
    frozen_clock.shift(60)
    assert (
        "The gateway is not reporting" in client_as_support.get(f"/rotations/{rotation.pk}/").text
    )


def test_finished_rotation_links_deleted_successor(rotation, actor, client_as_support):
    services.disable_old_token(rotation=rotation, actor=actor)
    services.finish_rotation(rotation=rotation, actor=actor)
    delete_token(token=rotation.new, actor=actor)

    page = client_as_support.get(f"/rotations/{rotation.pk}/").text

    assert f'href="/tokens/{rotation.new.pk}/"' in page
    assert "New secret stored" in page


def test_token_list_marks_old_token_and_links_rotations(client_as_support, rotation):
    page = client_as_support.get("/tokens/").text
    _, old, new = page.split('<tr id="token-')

    assert ("Being replaced" in old, "Being replaced" in new) == (True, False)
    assert 'href="/rotations/"' in page


def test_failure_is_shown_once_in_request_language(connected, token, rotate_token, client_as_admin):
    rotate_token(token)
    connected.faults.drop_connection("PATCH", "/v1/api-tokens/*")
    path = f"/rotations/{Rotation.objects.get().pk}/disable/"

    page = client_as_admin.post(path, headers={"Accept-Language": "ko"}, follow=True)

    failure = Rotation.objects.get().failure
    assert failure.cause.reason == "no_answer"
    with translation.override("ko"):
        assert str(failure) in page.text
    assert not list(page.context["messages"])
    with translation.override("en"):
        assert str(failure) not in page.text
