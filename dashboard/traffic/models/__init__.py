"""Traffic models."""

from dashboard.traffic.models.gateways import GatewayInstance, RecordBatch, RecordLoss
from dashboard.traffic.models.request_log import (
    IngestLock,
    RequestLog,
    StoredAttempt,
    StoredWindow,
    TokenActivity,
    UnattributedCredential,
)
from dashboard.traffic.models.rollups import (
    CallerRollup,
    CauseRollup,
    HealthRollup,
    LatencyRollup,
    RouteRollup,
    UsageRollup,
    WorkflowRollup,
)
from dashboard.traffic.models.runs import RunPath, RunSyncCheckpoint, WorkflowRun

__all__ = [
    "CallerRollup",
    "CauseRollup",
    "GatewayInstance",
    "HealthRollup",
    "IngestLock",
    "LatencyRollup",
    "RecordBatch",
    "RecordLoss",
    "RequestLog",
    "RouteRollup",
    "RunPath",
    "RunSyncCheckpoint",
    "StoredAttempt",
    "StoredWindow",
    "TokenActivity",
    "UnattributedCredential",
    "UsageRollup",
    "WorkflowRollup",
    "WorkflowRun",
]
