import ast
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

import dashboard
from dashboard.audit.formatting import format_audit_entries
from dashboard.audit.models import AuditEntry
from dashboard.core.errors import TokendeckError
from dashboard.rotation.services import report_leak, reveal_successor, start_rotation
from dashboard.tokens.errors import ChangeOutcomeUnknownError, InvalidLimitError, LimitConflictError
from dashboard.tokens.services import delete_token, send_limit_to_nodaro
from dashboard.tuning.errors import InvalidRaiseDurationError, RaiseNotAboveUsualLimitError
from dashboard.tuning.jobs import end_due_raises
from dashboard.tuning.models import TemporaryRaise
from dashboard.tuning.queries import get_active_raise, list_pending_limit_resets
from dashboard.tuning.services import inherit_raise, set_limit

pytestmark = [pytest.mark.postgresql, pytest.mark.usefixtures("frozen_clock")]

TOKEN_PATH = "/v1/api-tokens/*"


@pytest.fixture
def raise_limit(token, actor):
    def set_temporary_limit(limit, minutes=60, expected_limit=None, **arguments):
        set_limit(
            token=token,
            limit=limit,
            minutes=minutes,
            expected_limit=expected_limit,
            actor=actor,
            **arguments,
        )

    return set_temporary_limit


@pytest.fixture
def get_limit_after(frozen_clock, token):
    """Return a function that advances the clock, runs the job and returns Nodaro's limit."""

    def advance_and_get_limit(minutes):
        frozen_clock.shift(minutes * 60)
        end_due_raises()
        return token.remote.rate_limit

    return advance_and_get_limit


def test_raise_ends_on_time_and_audits_start_and_end(raise_limit, get_limit_after):
    raise_limit(" １２０ ", reason="Sale")
    assert [get_limit_after(59), get_limit_after(1), get_limit_after(60)] == [120, 30, 30]
    ended, lowered, started, raised = format_audit_entries(AuditEntry.objects.all()[:4])
    assert (raised.new, raised.entry.reason) == ("120", "Sale")
    assert started.new.startswith("120 until ")
    assert (lowered.new, lowered.entry.actor_label, ended.entry.action) == (
        "30",
        "Tokendeck",
        "raise.end",
    )
    assert not TemporaryRaise.objects.exists()


def test_raise_due_in_outage_stores_failure_and_ends_afterwards(
    connected, token, raise_limit, get_limit_after
):
    raise_limit(120, minutes=15)
    entry_count = AuditEntry.objects.count()
    connected.stop()
    assert [get_limit_after(15), get_limit_after(1)] == [120, 120]
    assert get_active_raise(token).failure.reason == "unreachable"
    assert AuditEntry.objects.count() == entry_count
    connected.start()
    assert get_limit_after(1) == 30


def test_end_raise_keeps_unsynced_remote_change(connected, token, raise_limit, get_limit_after):
    raise_limit(120)
    connected.update_token(token.remote, rate_limit=90)
    assert get_limit_after(60) == 90
    assert not TemporaryRaise.objects.exists()


def test_end_raise_keeps_limit_changed_and_restored(token, actor, raise_limit, get_limit_after):
    raise_limit(120)
    for limit in (90, 120):
        send_limit_to_nodaro(token=token, limit=limit, actor=actor)
    assert get_active_raise(token) is None
    assert get_limit_after(60) == 120


def test_saving_raised_limit_makes_it_permanent(raise_limit, get_limit_after):
    raise_limit(120)
    raise_limit(120, minutes=None)
    assert get_limit_after(60) == 120
    assert AuditEntry.objects.first().action == "raise.keep"


@pytest.mark.parametrize("second_limit", [60, 90, 45])
def test_second_raise_replaces_end_and_keeps_usual_limit(
    raise_limit, get_limit_after, second_limit
):
    raise_limit(60, minutes=15)
    raise_limit(second_limit)
    assert [get_limit_after(59), get_limit_after(1)] == [second_limit, 30]


def test_repeated_raise_is_not_conflict(raise_limit, get_limit_after):
    raise_limit(120, expected_limit=30)
    raise_limit(120, expected_limit=30)
    assert get_limit_after(60) == 30


def test_rejected_second_raise_keeps_first(connected, raise_limit, get_limit_after):
    raise_limit(60, minutes=15)
    connected.faults.return_error("PATCH", TOKEN_PATH, 400, code="validation_error", times=1)
    with pytest.raises(TokendeckError):
        raise_limit(120)
    assert TemporaryRaise.objects.count() == 1
    assert get_limit_after(15) == 30


def test_raise_with_unknown_outcome_still_ends(connected, raise_limit, get_limit_after):
    connected.faults.lose_response("PATCH", TOKEN_PATH)
    connected.faults.drop_connection("GET", "/v1/api-tokens", after=2)
    with pytest.raises(ChangeOutcomeUnknownError):
        raise_limit(120)
    connected.faults.clear()
    assert [get_limit_after(59), get_limit_after(1)] == [120, 30]


@pytest.mark.parametrize("fault", ["drop_connection", "lose_response"])
@pytest.mark.parametrize("method", ["GET", "PATCH"])
def test_end_raise_retries_after_fault(connected, raise_limit, get_limit_after, fault, method):
    raise_limit(120)
    getattr(connected.faults, fault)(method, "/v1/api-tokens*")
    get_limit_after(60)
    connected.faults.clear()
    assert get_limit_after(1) == 30
    assert not TemporaryRaise.objects.exists()


def test_raise_conflicts_with_concurrent_permanent_limit(
    connected, token, raise_limit, get_limit_after
):
    connected.update_token(token.remote, rate_limit=120)
    with pytest.raises(LimitConflictError):
        raise_limit(120, expected_limit=30)
    assert get_limit_after(60) == 120


@pytest.mark.parametrize(
    ("limit", "minutes", "error_class"),
    [
        (30, 60, RaiseNotAboveUsualLimitError),
        (121, 60, InvalidLimitError),
        (60, 0, InvalidRaiseDurationError),
        (60, 10**12, InvalidRaiseDurationError),
    ],
)
def test_invalid_raise_is_rejected_and_audited(connected, raise_limit, limit, minutes, error_class):
    with pytest.raises(error_class):
        raise_limit(limit, minutes)
    assert isinstance(AuditEntry.objects.first().failure, error_class)
    assert connected.find_calls("PATCH", TOKEN_PATH) == []


def test_successor_inherits_raise_and_end_time(
    connected, token, actor, raise_limit, get_limit_after
):
    raise_limit(120)
    get_limit_after(20)
    rotation = start_rotation(token=token, actor=actor)
    reveal_successor(rotation=rotation, actor=actor)
    new = connected.tokens[rotation.new.nodaro_id]
    assert (get_limit_after(39), new.rate_limit) == (120, 120)
    assert (get_limit_after(1), new.rate_limit) == (30, 30)


def test_late_successor_inherits_raise_of_deleted_leaked_token(
    connected, token, actor, raise_limit, get_limit_after
):
    raise_limit(120)
    rotation = report_leak(token=token, actor=actor)
    delete_token(token=token, actor=actor)
    get_limit_after(90)
    reveal_successor(rotation=rotation, actor=actor)
    end_due_raises()
    assert connected.tokens[rotation.new.nodaro_id].rate_limit == 30


def test_raise_ending_during_successor_creation_is_not_inherited(
    token, add_token, actor, raise_limit, get_limit_after
):
    raise_limit(120)
    new = add_token("checkout", rate_limit=120)
    get_limit_after(60)
    inherit_raise(old=token, new=new, actor=actor)
    assert new.remote.rate_limit == 30


def test_pending_limit_reset_has_parameters_and_text(token, raise_limit):
    raise_limit(120)
    (reset,) = list_pending_limit_resets()
    assert (reset.raised_limit, reset.usual_limit) == (120, 30)
    assert reset.due_at == timezone.now() + timedelta(hours=1)
    assert str(reset).startswith(f"Lower the limit of {token.label} from 120 to 30, due at ")


def test_only_set_limit_module_sends_limit_to_nodaro():
    def references_nodaro_call(path):
        return any(
            send_limit_to_nodaro.__name__
            == (node.attr if isinstance(node, ast.Attribute) else node.name)
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Attribute | ast.alias)
        )

    paths = Path(dashboard.__file__).parent.rglob("*.py")
    assert list(filter(references_nodaro_call, paths)) == [Path(set_limit.__code__.co_filename)]
