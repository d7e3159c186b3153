"""Rotation flows with a fault injected at each Nodaro call or database write."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count
from unittest.mock import patch

import pytest
from django.db import connection
from django.utils import timezone
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from dashboard.audit.actors import Actor
from dashboard.core.errors import TokendeckError
from dashboard.core.leases import LEASE_TTL_SECONDS
from dashboard.nodaro import api
from dashboard.rotation import services
from dashboard.rotation.errors import ScopeRequiredError
from dashboard.rotation.jobs import advance_rotations
from dashboard.rotation.models import Rotation, RotationStage
from dashboard.rotation.services import deliver_successor
from dashboard.tokens.jobs import sync_tokens
from dashboard.tokens.mirror import refresh_tokens
from dashboard.tokens.models import Credential, Token, TokenCreation
from dashboard.tuning.queries import get_active_raise

ACTOR = Actor("command", "script")
WORKSPACE = "00000000-0000-4000-8000-000000000001"
FLOWS = ["planned", "undone", "leak"]
FAILURES = ["return_error", "drop_connection", "lose_response", "return_html"]
API_CALL_FAULTS = [*FAILURES, "crash_before", "crash_after"]


class SimulatedCrashError(BaseException):
    pass


@dataclass
class InjectedFault:
    """A fault at the call or write numbered `index`. After a crash, all later ones fail too."""

    kind: str = ""
    index: int = -1
    was_triggered: bool = False
    crashed: bool = False
    counter: count = field(default_factory=count)

    def is_due(self):
        is_due = next(self.counter) == self.index
        self.was_triggered |= is_due
        return is_due

    def raise_crash(self):
        self.crashed = True
        raise SimulatedCrashError

    @contextmanager
    def inject_fault(self, sandbox, assert_invariants):
        send = api.send_http_request

        def send_with_fault(method, url, **options):
            if self.crashed:
                raise SimulatedCrashError
            is_due = self.kind in API_CALL_FAULTS and "/api-tokens" in url and self.is_due()
            if is_due and self.kind == "crash_before":
                self.raise_crash()
            if is_due and self.kind in FAILURES:
                getattr(sandbox.faults, self.kind)("*", "/v1/api-tokens*", times=1)
            try:
                return send(method, url, **options)
            finally:
                assert_invariants()
                if is_due and self.kind == "crash_after":
                    self.raise_crash()

        def execute_with_fault(execute, sql, *args):
            is_write = sql.startswith(("INSERT", "UPDATE", "DELETE"))
            if is_write and (self.crashed or (self.kind == "crash_at_write" and self.is_due())):
                self.raise_crash()
            return execute(sql, *args)

        with (
            patch.object(api, "send_http_request", send_with_fault),
            connection.execute_wrapper(execute_with_fault),
            suppress(SimulatedCrashError, TokendeckError),
        ):
            yield


class RotationScenario:
    """A token to rotate, unrelated tokens, and a script that reruns `flow` until it ends."""

    def __init__(
        self,
        sandbox,
        clock,
        flow,
        *,
        valid_count=1,
        invalid_count=1,
        workspace_id=WORKSPACE,
        unrelated_count=1,
    ):
        self.sandbox, self.clock, self.flow = sandbox, clock, flow
        for model in (Rotation, TokenCreation, Credential):
            model.objects.all().delete()
        Token.objects.update(predecessor=None)
        Token.objects.all().delete()
        sandbox.tokens.clear()
        sandbox.faults.faults.clear()

        self.valid_workflow_ids = {workflow.id for workflow in sandbox.workflows[:valid_count]}
        scope = [
            *self.valid_workflow_ids,
            *(f"00000000-0000-4000-8000-00000000000{n}" for n in range(invalid_count)),
        ]
        self.unrelated_token_ids = {
            sandbox.add_token("checkout").id for _ in range(unrelated_count)
        }
        self.old = sandbox.add_token("checkout", 77, scope, workspace_id=workspace_id)
        refresh_tokens()
        self.token = Token.objects.get(nodaro_id=self.old.id)
        self.token.temporary_raises.create(
            limit=77,
            usual_limit=30,
            ends_at=timezone.now() + timedelta(days=1),
            previous_limit_change_id=0,
        )
        self.secret = None

    @property
    def rotation_tokens(self):
        return [
            token
            for token in self.sandbox.tokens.values()
            if token.id not in self.unrelated_token_ids
        ]

    def run_with_faults(self, *faults):
        for fault in [*faults, InjectedFault()]:
            with fault.inject_fault(self.sandbox, self.assert_invariants):
                self.run_flow()
            self.clock.shift(LEASE_TTL_SECONDS + 1)
            sync_tokens()
            advance_rotations()
            self.assert_recovered()
        self.assert_final_state()

    def run_flow(self):
        rotation = Rotation.objects.first()
        if rotation and rotation.ended_at:
            return
        if self.flow == "leak":
            rotation = services.report_leak(token=self.token, actor=ACTOR)
        elif rotation is None:
            rotation = services.start_rotation(token=self.token, actor=ACTOR)
        with suppress(ScopeRequiredError):
            if rotation.stage in (RotationStage.CREATE, RotationStage.DELIVER):
                deliver_successor(rotation=rotation, write_secret=self.receive_secret, actor=ACTOR)
        if rotation.stage == RotationStage.MOVE:
            services.disable_old_token(rotation=rotation, actor=ACTOR)
        if self.flow == "leak" or (self.flow == "planned" and rotation.successor):
            services.finish_rotation(rotation=rotation, actor=ACTOR)
        else:
            services.undo_rotation(rotation=rotation, actor=ACTOR)

    def receive_secret(self, secret):
        [new] = [token for token in self.rotation_tokens if token.secret == secret]
        assert (new.rate_limit, new.workspace_id) == (77, self.old.workspace_id)
        assert get_active_raise(Token.objects.get(nodaro_id=new.id)).usual_limit == 30
        self.secret = secret

    def assert_invariants(self):
        assert self.unrelated_token_ids <= set(self.sandbox.tokens)
        created_tokens = [token for token in self.rotation_tokens if token is not self.old]
        assert len(created_tokens) <= 1
        if self.old.workflow_ids:
            assert all(
                set(token.workflow_ids) == self.valid_workflow_ids != set()
                for token in created_tokens
            )
        if self.flow == "leak":
            assert not (created_tokens and self.old.is_active)
        else:
            known_secrets = {self.old.secret, self.secret}
            assert any(
                token.is_active and token.secret in known_secrets for token in self.rotation_tokens
            )

    def assert_recovered(self):
        """Assert that the background job alone removed orphan tokens and disabled a leaked one."""
        self.assert_invariants()
        rotation = Rotation.objects.first()
        successor = rotation and rotation.successor
        assert {token.id for token in self.rotation_tokens} <= {
            self.old.id,
            successor and successor.nodaro_id,
        }
        if rotation and rotation.is_leak:
            assert not (self.old in self.rotation_tokens and self.old.is_active)

    def assert_final_state(self):
        assert Rotation.objects.get().ended_at
        is_replaced = self.flow != "undone" and (
            self.valid_workflow_ids or not self.old.workflow_ids
        )
        expected = [self.secret] if is_replaced else [self.old.secret] * (self.flow != "leak")
        assert [(token.secret, token.is_active) for token in self.rotation_tokens] == [
            (secret, True) for secret in expected
        ]


@pytest.mark.parametrize("kind", ["lose_response", "crash_after"])
@pytest.mark.parametrize("flow", ["planned", "leak"])
def test_rotation_recovers_from_fault_at_each_api_call(frozen_clock, connected, flow, kind):
    for index in count():
        fault = InjectedFault(kind, index)
        RotationScenario(connected, frozen_clock, flow).run_with_faults(fault)
        if not fault.was_triggered:
            break

    assert index >= 10


api_call_faults = st.builds(
    InjectedFault, st.sampled_from(API_CALL_FAULTS), st.sampled_from(range(14))
)
database_write_faults = st.builds(
    InjectedFault, st.just("crash_at_write"), st.sampled_from(range(70))
)


# Shrinking would take minutes, and an example has at most three faults.
@settings(max_examples=20, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(
    flow=st.sampled_from(FLOWS),
    faults=st.lists(api_call_faults | database_write_faults, min_size=1, max_size=3),
    valid_count=st.integers(0, 2),
    invalid_count=st.integers(0, 2),
    workspace_id=st.sampled_from([None, WORKSPACE]),
    is_near_quota=st.booleans(),
)
def test_rotation_keeps_invariants_under_random_faults(
    frozen_clock, connected, flow, faults, valid_count, invalid_count, workspace_id, is_near_quota
):
    unrelated_count = (9 if flow == "leak" else 8) if is_near_quota else 1
    options = {
        "valid_count": valid_count,
        "invalid_count": invalid_count,
        "workspace_id": workspace_id,
        "unrelated_count": unrelated_count,
    }

    RotationScenario(connected, frozen_clock, flow, **options).run_with_faults(*faults)


@pytest.mark.soak
@pytest.mark.parametrize("kind", [*API_CALL_FAULTS, "crash_at_write"])
@pytest.mark.parametrize("flow", FLOWS)
def test_rotation_recovers_from_every_fault_kind(frozen_clock, connected, flow, kind):
    test_rotation_recovers_from_fault_at_each_api_call(frozen_clock, connected, flow, kind)
