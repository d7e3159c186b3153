"""Background jobs for traffic ingestion and retention, with their intervals in seconds."""

from dashboard.traffic.ingest.attribution import NewCredentialResolver
from dashboard.traffic.ingest.batches import ingest_pending_batches
from dashboard.traffic.ingest.run_matching import match_runs
from dashboard.traffic.ingest.run_sync import backfill_runs, sync_runs
from dashboard.traffic.retention.policy import delete_expired_ingest_state, enforce_retention

SCHEDULE = {
    ingest_pending_batches: 0.15,
    NewCredentialResolver().resolve_credentials: 0.3,
    match_runs: 1,
    sync_runs: 1,
    backfill_runs: 1,
    delete_expired_ingest_state: 60,
    enforce_retention: 60,
}
