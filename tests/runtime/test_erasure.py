import io
import threading
from itertools import islice

import pytest
import requests
from django.apps import apps
from django.core.management import call_command

from dashboard.account import errors
from dashboard.account.models import Connection
from dashboard.account.services import start_erasure
from dashboard.alerts.events import ReconnectRequired
from dashboard.alerts.models import Destination
from dashboard.alerts.outbox import enqueue_alert
from dashboard.audit.models import AuditEntry
from dashboard.cli.management.commands.erase import ConfirmOptionRequiredError
from dashboard.demo.sandbox.server import Sandbox
from dashboard.incidents.models import Thresholds
from dashboard.runtime.erasure import ERASED_MODELS, KEPT_MODELS, erase_in_batches
from dashboard.runtime.scheduler import JobScheduler
from dashboard.tokens.models import Token, Workflow
from dashboard.traffic.models import GatewayInstance, RequestLog
from tests.fixtures.account import connect_to_sandbox
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql


def list_nonempty_models():
    return [label for label in ERASED_MODELS if apps.get_model(label).objects.exists()]


def wait_for_erasure():
    wait_until(lambda: not Connection.get_current().is_erasing)


@pytest.fixture
def populated(connected, rotation, token, traffic):
    """The sandbox, with a rotation, traffic and an undelivered alert stored for its account."""
    traffic.send_requests(token, times=7)
    traffic.flush_and_ingest()
    Destination.objects.create(name="ops", service="Webhook", address=f"{connected.url}/hook")
    enqueue_alert(ReconnectRequired(), Thresholds.get_current())
    return connected


def test_every_model_is_erased_or_kept():
    labels = [
        model._meta.label
        for model in apps.get_models(include_auto_created=True)
        if model._meta.app_config.name.startswith("dashboard.")
    ]
    assert sorted([*ERASED_MODELS, *KEPT_MODELS]) == sorted(labels)


def test_erased_model_follows_every_model_that_references_it():
    for index, label in enumerate(ERASED_MODELS):
        relations = apps.get_model(label)._meta.get_fields(include_hidden=True)
        referrers = {
            field.related_model._meta.label
            for field in relations
            if field.auto_created and not field.concrete
        }
        assert referrers <= set(ERASED_MODELS[: index + 1]), label


def test_erase_command_erases_data_and_allows_another_account(populated, admin):
    entry_ids = set(AuditEntry.objects.values_list("pk", flat=True))
    assert {"rotation.Rotation", "traffic.RequestLog", "alerts.Delivery"} < {
        *list_nonempty_models()
    }
    populated.calls.clear()
    call_command("erase", "--confirm", f" {populated.email.upper()} ")

    assert list_nonempty_models() == []
    assert [call.path.rpartition("/")[2] for call in populated.calls] == ["logout"]
    assert populated.logins.live == []
    assert Destination.objects.count() == 1
    admin.refresh_from_db()
    new_entries = AuditEntry.objects.exclude(pk__in=entry_ids).order_by("pk")
    assert AuditEntry.objects.count() == len(entry_ids) + 3
    assert list(new_entries.values_list("action", "subject_label")) == [
        (f"connection.{action}", populated.email)
        for action in ("start_erasure", "revoke_login", "finish_erasure")
    ]
    with Sandbox() as other:
        other.user.id = "another-account"
        other.add_token("other")
        with pytest.raises(errors.UnconfirmedRiskError):
            connect_to_sandbox(other)
        assert connect_to_sandbox(other, confirmed=True).account_id == "another-account"
    assert [token.name for token in Token.objects.all()] == ["other"]


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [
        ([], ConfirmOptionRequiredError),
        (["--confirm", ""], errors.ErasureNotConfirmedError),
        (["--confirm", "other@example.com"], errors.ErasureNotConfirmedError),
    ],
)
def test_erase_command_without_confirmation_changes_nothing(
    connected, monkeypatch, arguments, error_type
):
    monkeypatch.setattr("sys.stdin", io.StringIO(connected.email))
    with pytest.raises(error_type):
        call_command("erase", *arguments)
    connection = Connection.get_current()
    assert (connection.state, connection.is_erasing) == ("ok", False)


def test_erase_command_without_account_fails(database):
    with pytest.raises(errors.NoAccountToEraseError):
        call_command("erase", "--confirm", "")


def test_erasure_deletes_bounded_batches(populated, actor, monkeypatch):
    monkeypatch.setattr("dashboard.traffic.retention.deletion.DELETE_BATCH_SIZE", 3)
    start_erasure(actor=actor, confirmation=populated.email)
    assert {RequestLog.objects.count() for _ in erase_in_batches()} == {7, 4, 1, 0}


def test_erasure_resumes_after_interruption_at_every_batch(populated, actor):
    start_erasure(actor=actor, confirmation=populated.email)
    for batch_count in range(len(ERASED_MODELS)):
        list(islice(erase_in_batches(), batch_count))
        with pytest.raises(errors.ErasureInProgressError):
            connect_to_sandbox(populated)
    call_command("erase")

    assert list_nonempty_models() == []
    assert AuditEntry.objects.filter(action__endswith="_erasure").count() == 2


def test_erasure_waits_for_running_job(connected, actor):
    has_started, can_write = threading.Event(), threading.Event()

    def store_late_response():
        has_started.set()
        can_write.wait(30)
        Workflow.objects.create(nodaro_id="late", name="late")

    scheduler = JobScheduler({store_late_response: 3600})
    with scheduler.run_in_background():
        assert has_started.wait(30)
        start_erasure(actor=actor, confirmation=connected.email)
        wait_until(lambda: scheduler._gate._is_paused)
        assert Workflow.objects.exists()
        can_write.set()
        wait_for_erasure()
    assert list_nonempty_models() == []


def test_erasure_with_running_jobs_keeps_gateway_forwarding(
    populated, gateway, running_jobs, actor
):
    statuses = []

    def send_request_and_check_erasure():
        statuses.append(requests.get(f"{gateway.url}/v1/version", timeout=30).status_code)
        return not Connection.get_current().is_erasing

    start_erasure(actor=actor, confirmation=populated.email)
    wait_until(send_request_and_check_erasure)

    assert set(statuses) == {200}
    assert not Token.objects.exists()
    assert not RequestLog.objects.exclude(token=None).exists()


def test_erased_period_is_not_covered_by_running_gateway(populated, traffic, token, actor):
    start_erasure(actor=actor, confirmation=populated.email)
    traffic.send_requests(token)
    assert traffic.recorder.flush()
    last_seen_at = GatewayInstance.objects.get().seen_at
    list(erase_in_batches())
    traffic.send_requests(times=2)
    traffic.flush_and_ingest()

    assert GatewayInstance.objects.get().started_at == last_seen_at
    assert RequestLog.objects.count() == 2
