"""Batched deletion of expired rows, with short writes that do not starve other writers."""

import math
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from dashboard.core import bulk_sql
from dashboard.core.index_scans import append_ordering

DELETE_BATCH_SIZE = 2000


@dataclass(frozen=True)
class RetentionRule:
    """The rows whose `column` is below `before`. Each partition must be indexed by `column`."""

    partitions: list[QuerySet[Any]]
    column: str
    before: datetime | float

    def delete_expired(self, *, max_rows: float = math.inf) -> int:
        """Delete expired rows, oldest first, and return their count.

        Rows are selected outside the write, to keep each write short.
        """
        remaining, deleted_count = self.partitions, 0
        while remaining and deleted_count < max_rows:
            batch_size = math.ceil(min(DELETE_BATCH_SIZE, max_rows - deleted_count))
            expired = self._filter_partitions(remaining, "lt", self.before)
            # End the round at the earliest batch boundary, so that partitions advance together.
            boundaries = [
                boundary
                for partition in expired
                for boundary in self._list_ordered_values(partition, self.column)[batch_size:][:1]
            ]
            for partition in (
                self._filter_partitions(remaining, "lte", min(boundaries))
                if boundaries
                else expired
            ):
                deleted_count += delete_rows(
                    partition.model, list(self._list_ordered_values(partition, "pk")[:batch_size])
                )
            # Without this lower bound, PostgreSQL would rescan the deleted rows.
            remaining = (
                self._filter_partitions(self.partitions, "gte", min(boundaries))
                if boundaries
                else []
            )
        return deleted_count

    def _filter_partitions(
        self, partitions: list[QuerySet[Any]], lookup: str, bound: object
    ) -> list[QuerySet[Any]]:
        return [partition.filter(**{f"{self.column}__{lookup}": bound}) for partition in partitions]

    def _list_ordered_values(self, partition: QuerySet[Any], name: str) -> QuerySet[Any]:
        return append_ordering(partition, self.column).values_list(name, flat=True)


def delete_rows(model: Any, pks: list[Any]) -> int:
    """Delete the rows in one transaction, pause for as long as it took, and return their count."""
    if pks:
        started_at = time.monotonic()
        model.objects.filter(pk__in=pks).delete()
        bulk_sql.yield_to_writers(time.monotonic() - started_at)
    return len(pks)
