"""Erasure of all data about the Nodaro account. Every step is idempotent, so it can be resumed."""

from collections.abc import Iterator

from django.apps import apps
from django.db import transaction
from django.db.models import F

from dashboard.account.services import finish_erasure
from dashboard.core import leases
from dashboard.rotation.state_machine import LEASE_NAME as ROTATIONS_LEASE
from dashboard.tokens.mirror import LEASE_TIMEOUT_SECONDS, TOKENS_LEASE
from dashboard.tokens.models import Token
from dashboard.traffic.models import GatewayInstance, RecordBatch
from dashboard.traffic.retention import deletion
from dashboard.tuning.services import RAISES_LEASE

# A model precedes those that it references, so that no deletion cascades beyond its batch.
ERASED_MODELS = (
    "alerts.Delivery",
    "alerts.Alert",
    "alerts.AlertCondition",
    "incidents.Note",
    "incidents.Incident",
    "habits.Finding",
    "rotation.Rotation",
    "tuning.Smoothing",
    "tuning.TemporaryRaise",
    "tuning.DemandReplay",
    "tuning.ReplayedLimit",
    "invites.Invitation",
    "invites.Organization",
    "invites.OrganizationSupport",
    "traffic.RequestLog",
    "traffic.TokenActivity",
    "traffic.UnattributedCredential",
    "traffic.StoredAttempt",
    "traffic.StoredWindow",
    "traffic.UsageRollup",
    "traffic.LatencyRollup",
    "traffic.HealthRollup",
    "traffic.CauseRollup",
    "traffic.CallerRollup",
    "traffic.RouteRollup",
    "traffic.WorkflowRollup",
    "traffic.WorkflowRun",
    "traffic.RunSyncCheckpoint",
    "tokens.Credential",
    "tokens.LimitChange",
    "tokens.UnconfirmedChange",
    "tokens.TokenCreation",
    "tokens.Token",
    "tokens.Workflow",
    "traffic.RecordLoss",
    "traffic.RecordBatch",
)
KEPT_MODELS = (
    "alerts.Destination",
    "audit.AuditEntry",
    "connection.Connection",  # Reset by `finish_erasure`.
    "incidents.Thresholds",
    "people.FormSubmission",
    "people.SignInLink",
    "people.SignInPolicy",
    "people.User",
    "storage.FingerprintKey",
    "storage.JobStatus",
    "storage.Lease",
    "traffic.GatewayInstance",  # Reset by `_reset_gateways`.
    "traffic.IngestLock",
)


def erase_in_batches() -> Iterator[None]:
    """Erase the account's data, yielding between transactions. No job may run concurrently."""
    # The login is already erased, so a change that starts after these releases cannot call Nodaro.
    for name in (ROTATIONS_LEASE, RAISES_LEASE, TOKENS_LEASE):
        with leases.hold_lease(name, timeout_seconds=LEASE_TIMEOUT_SECONDS):
            pass
    Token.objects.update(predecessor=None)  # This reference is protected.
    for label in ERASED_MODELS:
        yield from _delete_all_rows(label)
    with transaction.atomic():
        _reset_gateways()
        finish_erasure()


def _delete_all_rows(label: str) -> Iterator[None]:
    model = apps.get_model(label)
    all_pks = remaining_pks = model._default_manager.order_by("pk").values_list("pk", flat=True)
    while True:
        pks = list(remaining_pks[: deletion.DELETE_BATCH_SIZE])
        deletion.delete_rows(model, pks)
        yield
        if len(pks) < deletion.DELETE_BATCH_SIZE:
            return
        # Without this lower bound, PostgreSQL would rescan the deleted rows.
        remaining_pks = all_pks.filter(pk__gt=pks[-1])


def _reset_gateways() -> None:
    """Make the erased period a coverage gap, so that it is not shown as having had no traffic."""
    # A running gateway would recreate a deleted row with its original start time.
    GatewayInstance.objects.update(started_at=F("seen_at"))
    RecordBatch.objects.all().delete()
    GatewayInstance.objects.filter(stopped=True).delete()
