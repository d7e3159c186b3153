"""A rotation never ends with wider access than an admin last chose on either token."""

from contextlib import suppress
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from dashboard.audit.actors import Actor
from dashboard.core.errors import TokendeckError
from dashboard.rotation import errors, services
from dashboard.rotation.access_conflicts import compute_conflicts_version, list_access_conflicts
from dashboard.rotation.jobs import advance_rotations
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.state_machine import reload_rotation, sync_rotation
from dashboard.tokens import services as token_services
from dashboard.tokens.errors import TokenExpiredError
from dashboard.tokens.jobs import sync_tokens
from dashboard.tokens.models import Token
from dashboard.tuning.queries import get_active_raise
from dashboard.tuning.services import set_limit
from tests.rotation.test_fault_recovery import WORKSPACE, RotationScenario

ACTOR = Actor("command", "script")
STEP_COUNT = 5


def resolve_conflicts(rotation, token, *, keep=False):
    version = compute_conflicts_version(list_access_conflicts(rotation, token))
    services.resolve_access_conflicts(
        rotation=rotation, token_id=token.pk, keep=keep, expected_version=version, actor=ACTOR
    )


def disable_and_finish(rotation):
    services.disable_old_token(rotation=rotation, actor=ACTOR)
    services.finish_rotation(rotation=rotation, actor=ACTOR)


class EditedRotation(RotationScenario):
    """A rotation with edits before each step. `chosen` has the last value set for each field."""

    def __init__(self, sandbox, clock, flow):
        super().__init__(sandbox, clock, flow, valid_count=0, invalid_count=0, workspace_id=None)
        self.token.temporary_raises.all().delete()
        self.rotation, self.chosen = None, {}

    def apply_edit(self, target, is_remote, field, value):
        token = self.token if target == "old" else self.rotation and self.rotation.new
        if not (token and (remote := self.sandbox.tokens.get(token.nodaro_id))):
            return
        if self.rotation and self.rotation.ended_at:
            return
        token.refresh_from_db()
        if field == "workflow_ids":
            value = [self.sandbox.workflows[index].id for index in value]
        if field == "expires_at":
            value = value and timezone.now() + timedelta(days=value)
        if value == getattr(token if field == "expires_at" else remote, field):
            return
        if field == "is_active" and target == "old" and self.rotation and self.rotation.new:
            token_services.disable_token(token=token, actor=ACTOR)  # A step of the rotation.
            return
        self.set_field(token, is_remote, field, value)
        self.chosen[field] = value
        if field == "is_active" and self.flow == "leak" and not self.rotation:
            sync_tokens()  # A report's first call is the disable, which hides an unsynced one.

    def set_field(self, token, is_remote, field, value):
        if field == "expires_at":
            token_services.set_expiry(token=token, expires_at=value, actor=ACTOR)
        elif is_remote or field == "workspace_id":
            self.sandbox.update_token(self.sandbox.tokens[token.nodaro_id], **{field: value})
        elif field == "rate_limit":
            set_limit(token=token, limit=value, actor=ACTOR)
        elif field == "workflow_ids":
            token_services.set_scope(token=token, workflow_ids=value, actor=ACTOR)
        else:
            token_services.disable_token(token=token, actor=ACTOR)

    def run_step(self, index):
        rotation, is_leak = self.rotation, self.flow == "leak"
        if index == 0:
            start = services.report_leak if is_leak else services.start_rotation
            self.rotation = start(token=self.token, actor=ACTOR)
        elif index == 1:
            services.reveal_successor(rotation=rotation, actor=ACTOR)
        elif index == 2:
            services.confirm_delivery(
                rotation=rotation, expected_token_id=rotation.new.pk, actor=ACTOR
            )
        elif index == 3:
            services.disable_old_token(rotation=rotation, actor=ACTOR)
        elif self.flow == "undone":
            services.undo_rotation(rotation=rotation, actor=ACTOR)
        elif self.flow == "deleted_at_nodaro":
            self.sandbox.delete_token(self.old)
            sync_tokens()
            advance_rotations()
        else:
            services.finish_rotation(rotation=rotation, actor=ACTOR)

    def run_with_edits(self, edits):
        for index in range(STEP_COUNT):
            for _, *edit in (edit for edit in edits if edit[0] == index):
                self.apply_edit(*edit)
            with suppress(TokendeckError):
                self.run_step(index)
            if self.rotation is None:
                assert self.chosen["is_active"] is False
                return
            reload_rotation(self.rotation)
        self.apply_last_choice_and_end()
        assert self.rotation.ended_at
        self.assert_no_wider_access()

    def apply_last_choice_and_end(self):
        rotation = self.rotation
        sync_rotation(rotation)
        if rotation.ended_at:
            return
        if self.flow == "planned" and not rotation.new.is_active:
            self.flow = "undone"  # A disabled successor cannot replace the old token.
        resolve_conflicts(rotation, rotation.old if self.flow == "undone" else rotation.new)
        if self.flow == "planned":
            services.disable_old_token(rotation=rotation, actor=ACTOR)
        if not rotation.ended_at:
            self.run_step(STEP_COUNT - 1)
        reload_rotation(rotation)

    def assert_no_wider_access(self):
        [remote] = self.rotation_tokens
        chosen = self.chosen
        assert remote.rate_limit <= chosen.get("rate_limit", 77)
        assert remote.is_active <= chosen.get("is_active", True)
        assert remote.workspace_id == chosen.get("workspace_id")
        if scope := chosen.get("workflow_ids"):
            assert set() < set(remote.workflow_ids) <= set(scope)
        if expires_at := chosen.get("expires_at"):
            assert Token.objects.get(nodaro_id=remote.id).expires_at <= expires_at


FIELD_VALUES = [
    *(("rate_limit", limit) for limit in (5, 77, 120)),
    *(("workflow_ids", indexes) for indexes in ((), (0,), (1,), (0, 1))),
    *(("expires_at", days) for days in (None, 1, 9)),
    ("workspace_id", WORKSPACE),
    ("is_active", False),
]
edits = st.builds(
    lambda step, target, is_remote, change: (step, target, is_remote, *change),
    st.sampled_from(range(STEP_COUNT)),
    st.sampled_from(["old", "new"]),
    st.booleans(),
    st.sampled_from(FIELD_VALUES),
)


@settings(
    max_examples=30,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    flow=st.sampled_from(["planned", "undone", "leak", "deleted_at_nodaro"]),
    edits=st.lists(edits, min_size=3, max_size=8),
)
@example(
    flow="planned", edits=[(4, "new", True, "rate_limit", 120), (4, "old", True, "rate_limit", 5)]
)
@example(flow="undone", edits=[(3, "new", True, "is_active", False)])
@example(flow="leak", edits=[(0, "old", True, "is_active", False)])
def test_rotation_never_ends_wider_than_last_choice(frozen_clock, connected, flow, edits):
    frozen_clock.shift(1)  # Separates the examples' audit entries.
    EditedRotation(connected, frozen_clock, flow).run_with_edits(edits)


def test_finish_keeps_limit_raised_on_new_token_after_old_was_lowered(connected, rotation):
    set_limit(token=rotation.old, limit=5, actor=ACTOR)
    set_limit(token=rotation.new, limit=60, actor=ACTOR)

    disable_and_finish(rotation)

    assert [remote.rate_limit for remote in connected.tokens.values()] == [60]


def test_finish_detects_narrowing_on_replaced_successor(rotation):
    set_limit(token=rotation.new, limit=5, actor=ACTOR)
    services.reveal_successor(rotation=rotation, replaced_token_id=rotation.new.pk, actor=ACTOR)
    services.confirm_delivery(rotation=rotation, expected_token_id=rotation.new.pk, actor=ACTOR)

    with pytest.raises(errors.WiderAccessError, match=r"\(Limit\)"):
        disable_and_finish(rotation)


def test_apply_copies_temporary_raise_with_its_usual_limit(frozen_clock, rotation):
    set_limit(token=rotation.old, limit=5, actor=ACTOR)
    set_limit(token=rotation.old, limit=60, minutes=30, actor=ACTOR)

    resolve_conflicts(rotation, rotation.new)

    temporary_raise = get_active_raise(rotation.new)
    assert (temporary_raise.limit, temporary_raise.usual_limit) == (60, 5)
    assert temporary_raise.ends_at == get_active_raise(rotation.old).ends_at


def test_keep_rejects_choice_made_after_page_load(connected, token, rotation):
    set_limit(token=token, limit=20, actor=ACTOR)
    connected.update_token(token.remote, rate_limit=1)

    with pytest.raises(errors.AccessChangedError):
        resolve_conflicts(rotation, rotation.new, keep=True)


def test_undo_rejects_expired_old_token_before_any_change(frozen_clock, connected, rotation):
    expires_at = timezone.now() + timedelta(minutes=1)
    token_services.set_expiry(token=rotation.old, expires_at=expires_at, actor=ACTOR)
    frozen_clock.shift(61)

    with pytest.raises(TokenExpiredError):
        services.undo_rotation(rotation=rotation, actor=ACTOR)

    assert Rotation.objects.get().stage == RotationStage.MOVE


@pytest.mark.parametrize(("keep", "expected_count"), [("", 1), ("true", 0)])
def test_page_asks_about_narrowed_scope(
    connected, token, rotation, client_as_admin, keep, expected_count
):
    connected.update_token(token.remote, workflow_ids=[connected.workflows[0].id])
    url = f"/rotations/{rotation.pk}/"
    client_as_admin.post(f"{url}disable/")

    page = client_as_admin.post(f"{url}finish/", follow=True).text
    assert "The new token has wider access than was last chosen" in page
    assert "<dt>Scope</dt><dd>Whole account</dd>" in page
    assert token.nodaro_id in connected.tokens

    version = page.split('name="expected_version" value="')[1].split('"')[0]
    choice = {"token_id": rotation.new.pk, "expected_version": version, "keep": keep}
    client_as_admin.post(f"{url}resolve/", choice)
    client_as_admin.post(f"{url}finish/")
    assert [len(remote.workflow_ids) for remote in connected.tokens.values()] == [expected_count]


def test_page_reports_failing_callers_when_both_tokens_are_disabled(rotation, client_as_admin):
    message, url = "every caller is failing", f"/rotations/{rotation.pk}/"
    token_services.disable_token(token=rotation.old, actor=ACTOR)
    assert message not in client_as_admin.get(url).text

    token_services.disable_token(token=rotation.new, actor=ACTOR)
    assert message in client_as_admin.get(url).text
