from datetime import timedelta

import pytest
from django.utils import timezone

from dashboard.account.errors import NodaroCallError
from dashboard.rotation import errors, services
from dashboard.rotation.jobs import RETRY_INTERVAL, advance_rotations
from dashboard.rotation.leaks import LeakExposure, find_leak_candidates, get_leak_status
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.services import reveal_successor
from dashboard.tokens.errors import ChangeNotAppliedError, TokenLeakedError
from dashboard.tokens.jobs import sync_tokens
from dashboard.tokens.services import enable_token
from dashboard.tuning.queries import get_active_raise
from dashboard.tuning.services import set_limit


@pytest.fixture
def replace_leaked_token(actor):
    def replace_token(token):
        rotation = services.report_leak(token=token, actor=actor)
        secret = reveal_successor(rotation=rotation, actor=actor)
        services.confirm_delivery(rotation=rotation, expected_token_id=rotation.new.pk, actor=actor)
        return secret

    return replace_token


def list_write_calls(sandbox):
    calls = sandbox.find_calls("*", "/v1/api-tokens*")
    return [(call.method, call.body) for call in calls if call.method != "GET"]


@pytest.mark.parametrize("is_at_quota", [False, True])
def test_leak_disables_token_first_and_replaces_it(
    connected, token, fill_slots, replace_leaked_token, is_at_quota
):
    if is_at_quota:
        fill_slots()
    other_ids = set(connected.tokens) - {token.nodaro_id}

    secret = replace_leaked_token(token)

    assert list_write_calls(connected)[0] == ("PATCH", {"isActive": False})
    assert set(connected.tokens) == other_ids | {connected.authenticate_token(secret).id}
    assert Rotation.objects.get().stage == RotationStage.FINISHED


def test_leak_at_quota_keeps_temporary_raise(token, fill_slots, replace_leaked_token, actor):
    fill_slots()
    set_limit(token=token, limit=120, minutes=60, actor=actor)

    replace_leaked_token(token)

    assert get_active_raise(token.successors.get()).usual_limit == 30


def test_leak_cannot_be_rolled_back(connected, token, actor):
    rotation = services.report_leak(token=token, actor=actor)

    for step in (services.undo_rotation, services.enable_old_token):
        with pytest.raises(errors.LeakRollbackError):
            step(rotation=rotation, actor=actor)
    with pytest.raises(TokenLeakedError):
        enable_token(token=token, actor=actor)
    assert not token.remote.is_active

    connected.update_token(token.remote, is_active=True)
    sync_tokens()
    advance_rotations()

    assert not token.remote.is_active


def test_enable_view_rejects_leaked_token(client_as_admin, token, actor):
    services.report_leak(token=token, actor=actor)

    page = client_as_admin.post(f"/tokens/{token.pk}/enable/", follow=True).text

    assert "A leaked token cannot be enabled again." in page
    assert not token.remote.is_active


def test_leak_reported_during_outage_is_retried(frozen_clock, connected, token, actor):
    connected.stop()
    with pytest.raises(NodaroCallError) as raised:
        services.report_leak(token=token, actor=actor)
    assert raised.value.reason == "unreachable"

    connected.start()
    frozen_clock.shift(RETRY_INTERVAL)
    advance_rotations()

    assert not token.remote.is_active


def test_finish_rotation_deletes_leaked_token_when_disable_fails(connected, token, actor):
    connected.faults.ignore_patch()
    with pytest.raises(ChangeNotAppliedError):
        services.report_leak(token=token, actor=actor)

    services.finish_rotation(rotation=Rotation.objects.get(), actor=actor)

    assert connected.tokens == {}
    assert not Rotation.objects.in_progress()


def test_leak_of_old_token_finishes_planned_rotation(connected, token, rotation, actor):
    services.report_leak(token=token, actor=actor)

    assert [remote.secret for remote in connected.tokens.values()] == [rotation.secret]
    assert Rotation.objects.get().stage == RotationStage.FINISHED


def test_planned_rotation_continues_after_new_token_leaks(
    connected, rotation, replace_leaked_token, actor
):
    secret = replace_leaked_token(rotation.new)

    services.disable_old_token(rotation=rotation, actor=actor)
    services.finish_rotation(rotation=rotation, actor=actor)

    assert [remote.secret for remote in connected.tokens.values()] == [secret]


def test_leak_status_tracks_exposure_until_closed(frozen_clock, token, traffic, actor):
    def get_exposure_after(seconds, **request):
        frozen_clock.shift(seconds)
        traffic.send_requests(token, **request)
        traffic.flush_and_ingest()
        return get_leak_status(token).exposure

    assert get_exposure_after(0) == LeakExposure.OPEN
    token = services.report_leak(token=token, actor=actor).old
    assert get_exposure_after(59) == LeakExposure.CLOSING
    assert get_exposure_after(30) == LeakExposure.STILL_ACCEPTED
    assert get_exposure_after(61, status=401, counted=False) == LeakExposure.CLOSED
    assert get_leak_status(token).last_rejected_at


@pytest.mark.parametrize(
    "format_secret",
    [
        "{}".format,
        " Bearer {}\r\n".format,
        'curl -H "Authorization: Bearer {}" https://example.com'.format,
        "A=1\nNODARO_TOKEN='{}'\nB=2".format,
        str.upper,
        lambda secret: "".join(chr(ord(char) + 0xFEE0) for char in secret),
    ],
)
def test_find_leak_candidates_matches_secret_in_any_format(rotation, format_secret):
    assert find_leak_candidates(format_secret(rotation.secret)) == [(rotation.new, True)]


def test_find_leak_candidates_returns_inexact_matches_for_shared_prefix(add_token):
    tokens = [add_token(name, secret="ndr_abcd" + name * 60) for name in "ef"]

    for text in ("ndr_abcd...", tokens[0].remote.secret, "ndr_abcdeeee\neeee"):
        assert find_leak_candidates(text) == [(token, False) for token in tokens]


def test_find_leak_candidates_rejects_unknown_secret_with_known_prefix(rotation):
    with pytest.raises(errors.UnknownSecretError):
        find_leak_candidates(rotation.secret[:8] + "0" * 60)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [("hello", errors.NoSecretFoundError), ("ndr_app_1f", errors.OAuthAppTokenError)],
)
def test_find_leak_candidates_rejects_text_without_secret(database, text, expected_error):
    with pytest.raises(expected_error):
        find_leak_candidates(text)


def test_leak_of_disabled_token_creates_disabled_successor(connected, add_token, client_as_admin):
    token = add_token("checkout", is_active=False)
    url = f"/rotations/leak/{token.pk}/"
    assert "the new token is created disabled too" in client_as_admin.get(url).text

    page = client_as_admin.post(url).text

    assert "Enable the new token on its page." in page
    assert [remote.is_active for remote in connected.tokens.values()] == [False, False]


@pytest.mark.parametrize("is_revealed", [False, True])
def test_undo_after_successor_leak_leaves_only_old_token(
    connected, token, rotation, actor, is_revealed
):
    services.disable_old_token(rotation=rotation, actor=actor)
    leak = services.report_leak(token=rotation.new, actor=actor)
    if is_revealed:
        reveal_successor(rotation=leak, actor=actor)

    services.undo_rotation(rotation=rotation, actor=actor)

    assert list(connected.tokens.values()) == [token.remote]
    assert token.remote.is_active
    assert not Rotation.objects.in_progress()


def test_leak_status_gives_range_for_lagging_last_use(
    frozen_clock, connected, token, actor, client_as_admin
):
    used_at = timezone.now()
    connected.authenticate_token(token.remote.secret)
    frozen_clock.shift(210)
    rotation = services.report_leak(token=token, actor=actor)
    frozen_clock.shift(600)

    status = get_leak_status(rotation.old)

    assert abs(status.last_accepted_at - used_at) < timedelta(seconds=1)
    assert status.possibly_accepted_until == used_at + timedelta(seconds=270)
    assert "<dd>Between " in client_as_admin.get(f"/rotations/{rotation.pk}/").text
