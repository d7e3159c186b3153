"""Buffered writer of request records. A request never blocks on the database."""

import itertools
import logging
import threading
import time
import uuid
from dataclasses import dataclass
from datetime import datetime

from django.db import Error, connection, transaction
from django.utils import timezone
from msgspec.structs import replace

from dashboard.traffic.interruptions import (
    Interruption,
    InterruptionDetector,
    find_step_since_shutdown,
)
from dashboard.traffic.models import GatewayInstance, RecordBatch, RecordLoss
from dashboard.traffic.records import RequestRecord, encode_record

logger = logging.getLogger(__name__)

FLUSH_INTERVAL_SECONDS = 0.2
HEARTBEAT_INTERVAL_SECONDS = 1
CLOSE_TIMEOUT_SECONDS = 10
RECORD_BATCH_SIZE = 1000
MAX_BUFFERED_RECORDS = 100_000  # About 15 minutes at 100 requests/s, or 25 MB.


@dataclass(frozen=True)
class _PendingBatch:
    """An encoded batch that has not been written yet."""

    number: int
    since: datetime
    size: int
    lines: bytes
    interruption: Interruption | None = None
    """Set on an empty batch, which marks the interruption's position among the records."""


class RequestRecorder:
    """The recorder of one gateway instance. Only `flush` and `close` can block."""

    def __init__(self, *, buffer_size: int = MAX_BUFFERED_RECORDS) -> None:
        self.id = uuid.uuid4()
        self.queued_counts: dict[str, int] = {}
        """Queued request counts by credential, written with each heartbeat."""
        self.interruptions = InterruptionDetector()
        self._started_at = self._batched_at = timezone.now()
        self._buffer_size = buffer_size
        self._record_numbers = itertools.count(1)
        self._batch_numbers = itertools.count(1)

        self._buffer_lock = threading.Lock()  # Guards the next three. Never held across I/O.
        self._buffer: dict[int, bytes] = {}
        self._free_capacity = buffer_size
        self._dropped_count = 0

        self._flush_lock = threading.Lock()
        self._pending_batches: list[_PendingBatch] = []
        self._loss: RecordLoss | None = None
        self._is_failing = False
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._run_writer, name="recorder", daemon=True)

    def record_request(self, record: RequestRecord) -> None:
        """Record that a counted request was sent."""
        self._buffer_record(record)

    def record_response(self, record: RequestRecord) -> None:
        """Record a response, or its absence. Call it again if `body_pending` was set."""
        self._buffer_record(record)

    def record_probe(self, record: RequestRecord) -> None:
        """Record a rate-limited attempt whose request stays queued, and reset `record.number`."""
        self._buffer_record(replace(record, probe=True))
        record.number = 0

    def start_writer(self) -> None:
        self._writer.start()

    def close(self) -> None:
        """Flush and mark a clean stop, or log the records lost after `CLOSE_TIMEOUT_SECONDS`."""
        self._closing.set()
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        # A blocked write can outlast the deadline, so it runs in a thread that can be abandoned.
        closer = threading.Thread(target=self._flush_until, args=(deadline,), daemon=True)
        closer.start()
        closer.join(CLOSE_TIMEOUT_SECONDS)
        if lost_count := self._count_unwritten_records():
            logger.error(
                "Request records lost at shutdown, as the database is unavailable: %d", lost_count
            )

    def flush(self) -> bool:
        """Write the buffer and a heartbeat.

        On a database error, keep the records and return False.
        """
        with self._flush_lock:
            self._build_batches()
            try:
                self._write_batches()
            except Error as error:
                if not self._is_failing:
                    logger.warning("Database unavailable, buffering request records: %s", error)
                self._is_failing = True
                connection.close()
                return False
            with self._buffer_lock:
                self._free_capacity += sum(batch.size for batch in self._pending_batches)
            self._pending_batches, self._loss, self._is_failing = [], None, False
            return True

    def _flush_until(self, deadline: float) -> None:
        if self._writer.is_alive():
            self._writer.join()
        while not self.flush() and time.monotonic() < deadline:
            time.sleep(FLUSH_INTERVAL_SECONDS)
        connection.close()

    def _count_unwritten_records(self) -> int:
        with self._buffer_lock:
            unwritten_count = self._buffer_size - self._free_capacity + self._dropped_count
        return unwritten_count + (loss.count if (loss := self._loss) else 0)

    def _buffer_record(self, record: RequestRecord) -> None:
        if not record.number:
            record.number = next(self._record_numbers)
        line = encode_record(record)
        with self._buffer_lock:
            if record.number not in self._buffer:
                if not self._free_capacity:
                    self._dropped_count += not (record.is_open or record.probe)
                    return
                self._free_capacity -= 1
            self._buffer[record.number] = line

    def _run_writer(self) -> None:
        heartbeat_due = 0.0
        while not self._closing.is_set():
            if self._buffer or time.monotonic() >= heartbeat_due:
                heartbeat_due = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS
                self.flush()
            self._closing.wait(FLUSH_INTERVAL_SECONDS)
        connection.close()

    def _build_batches(self) -> None:
        for interruption in self.interruptions.poll_interruptions():
            number, self._batched_at = next(self._batch_numbers), interruption.resumed_at
            self._pending_batches.append(
                _PendingBatch(number, self._batched_at, 0, b"", interruption)
            )
        since, self._batched_at = self._batched_at, timezone.now()
        with self._buffer_lock:
            buffered, self._buffer = self._buffer, {}
            dropped_count, self._dropped_count = self._dropped_count, 0
        for lines in itertools.batched(buffered.values(), RECORD_BATCH_SIZE, strict=False):
            number = next(self._batch_numbers)
            self._pending_batches.append(
                _PendingBatch(number, since, len(lines), b"\n".join(lines))
            )
        if dropped_count:
            self._loss = self._loss or RecordLoss(id=uuid.uuid4(), started_at=since, count=0)
            self._loss.count += dropped_count
            self._loss.ended_at = self._batched_at

    @transaction.atomic
    def _write_batches(self) -> None:
        gateway, is_created = GatewayInstance.objects.select_for_update().get_or_create(
            {"started_at": self._started_at, "seen_at": self._batched_at}, id=self.id
        )
        if is_created and (step := find_step_since_shutdown()):
            earlier = step.split_instance(gateway)
            RecordBatch.objects.create(gateway=earlier, since=step.resumed_at, size=0, lines=b"")
        # A commit can succeed and still raise, so skip the batches that the row already counts.
        unwritten = [batch for batch in self._pending_batches if batch.number > gateway.batches]
        RecordBatch.objects.bulk_create(
            RecordBatch(
                gateway=batch.interruption.split_instance(gateway)
                if batch.interruption
                else gateway,
                since=batch.since,
                size=batch.size,
                lines=batch.lines,
            )
            for batch in unwritten
        )
        if self._loss:
            self._loss.save()
        gateway.batches += len(unwritten)
        gateway.seen_at = self._batched_at
        gateway.waiting = self.queued_counts.copy()
        gateway.stopped = self._closing.is_set()
        gateway.save()
