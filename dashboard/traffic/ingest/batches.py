"""Ingestion of gateway batches into the request log, the windows and the rollups.

Each batch is deleted in the transaction that ingests it, so it is counted exactly once even after a
crash.
"""

import logging
import uuid
from collections import defaultdict
from collections.abc import Iterable
from itertools import batched
from operator import attrgetter

import msgspec

from dashboard.core import bulk_sql
from dashboard.core.periods import from_epoch
from dashboard.traffic.ingest import attribution, request_log, run_matching, windows
from dashboard.traffic.ingest.activity import update_token_activity
from dashboard.traffic.ingest.clock_steps import apply_interruption
from dashboard.traffic.ingest.lock import acquire_ingest_lock
from dashboard.traffic.ingest.rollups import RollupAccumulator
from dashboard.traffic.models import GatewayInstance, RecordBatch, RecordLoss, RequestLog
from dashboard.traffic.records import RequestRecord, decode_records

logger = logging.getLogger(__name__)

MAX_RECORDS_PER_TRANSACTION = 2000
MAX_BATCHES_PER_TRANSACTION = 200


def ingest_pending_batches() -> None:
    """Ingest all currently pending batches, in short transactions."""
    last_batch_id = RecordBatch.objects.order_by("pk").values_list("pk", flat=True).last()
    while last_batch_id and _ingest_next_batches(last_batch_id=last_batch_id):
        bulk_sql.yield_to_writers()


def ingest_historical_records(records: Iterable[RequestRecord]) -> None:
    """Ingest completed past `records` under one synthetic gateway instance."""
    sorted_records = sorted(records, key=attrgetter("sent_at"))
    if not sorted_records:
        return
    gateway = GatewayInstance.objects.create(
        id=uuid.uuid4(),
        started_at=from_epoch(sorted_records[0].sent_at),
        seen_at=from_epoch(sorted_records[-1].sent_at),
        stopped=True,
    )
    for chunk in batched(sorted_records, 5 * MAX_RECORDS_PER_TRANSACTION, strict=False):
        with acquire_ingest_lock():
            _ingest_records({gateway.id: list(chunk)})


def _ingest_next_batches(*, last_batch_id: int) -> bool:
    """Ingest one transaction's batches. Return whether more remain up to `last_batch_id`."""
    with acquire_ingest_lock():
        pending = RecordBatch.objects.filter(pk__lte=last_batch_id).order_by("pk")
        batch_ids: list[int] = []
        record_count = 0
        for pk, size in pending.values_list("pk", "size")[:MAX_BATCHES_PER_TRANSACTION]:
            if not size and not batch_ids:  # The marker of an interruption.
                marker = pending.select_related("gateway").get(pk=pk)
                apply_interruption(marker.gateway)
                marker.delete()
                return pk != last_batch_id
            if not size or record_count >= MAX_RECORDS_PER_TRANSACTION:
                break
            batch_ids.append(pk)
            record_count += size
        latest_records: dict[uuid.UUID, dict[int, RequestRecord]] = defaultdict(dict)
        for batch in pending.filter(pk__in=batch_ids):
            latest_records[batch.gateway_id] |= {
                record.number: record for record in _decode_batch(batch)
            }
        RecordBatch.objects.filter(pk__in=batch_ids).delete()
        _ingest_records(
            {gateway_id: list(records.values()) for gateway_id, records in latest_records.items()}
        )
    return bool(batch_ids) and last_batch_id not in batch_ids


def _decode_batch(batch: RecordBatch) -> list[RequestRecord]:
    try:
        # PostgreSQL cannot store a NUL.
        return decode_records(bytes(batch.lines).replace(rb"\u0000", rb"\ufffd"))
    except msgspec.DecodeError:
        logger.exception("Could not decode a batch of %d records", batch.size)
        RecordLoss.objects.create(
            id=uuid.uuid4(), started_at=batch.since, ended_at=batch.since, count=batch.size
        )
        return []


def _ingest_records(records_by_gateway: dict[uuid.UUID, list[RequestRecord]]) -> None:
    records = [
        record for gateway_records in records_by_gateway.values() for record in gateway_records
    ]
    accumulator = RollupAccumulator()
    changes = [_delete_superseded_rows(records_by_gateway, accumulator)]
    token_ids = attribution.get_token_ids_by_fingerprint()
    if attribution.save_unattributed_credentials(records, token_ids):
        changes.append(attribution.attribute_credentials(accumulator))
        token_ids = attribution.get_token_ids_by_fingerprint()

    for gateway_id, gateway_records in records_by_gateway.items():
        entries = [
            (record, token_ids.get(record.credential))
            for record in gateway_records
            if not record.probe
        ]
        request_log.insert_records(gateway_id, entries)
        accumulator.add_records(entries)
    accumulator.save_rollups()
    update_token_activity((record, token_ids.get(record.credential)) for record in records)

    changes.append(windows.save_attempts(records, token_ids))
    changed_token_ids = {token_id for change in changes for token_id in change}
    windows.recompute_windows(
        {
            token_id: min(change[token_id] for change in changes if token_id in change)
            for token_id in changed_token_ids
        }
    )
    run_matching.mark_runs_for_rematch(records)
    run_matching.track_sdk_runs(records)


def _delete_superseded_rows(
    records_by_gateway: dict[uuid.UUID, list[RequestRecord]], accumulator: RollupAccumulator
) -> dict[int, float]:
    """Delete the open rows that the records replace. Return the earliest time by token id."""
    record_keys = {
        (pk, record.number)
        for pk, gateway_records in records_by_gateway.items()
        for record in gateway_records
    }
    open_requests = request_log.get_open_requests().values_list("pk", "open_at", "number")
    superseded = RequestLog.objects.filter(
        pk__in=[
            pk for pk, gateway_id, number in open_requests if (gateway_id, number) in record_keys
        ]
    )
    entries = [
        (request_log.convert_to_record(row), row.token_id)
        for row in superseded.order_by("-sent_at")
    ]
    accumulator.add_records(entries, sign=-1)
    superseded.delete()
    return {token_id: record.sent_at for record, token_id in entries if token_id}
