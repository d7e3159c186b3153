"""Request log search, newest first, in a time that is independent of the log's size.

Each filter has an index that ends in `sent_at`. One filter drives an index scan, and the others are
applied to a bounded range of that scan.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

from django.db.models import Case, Max, Q, QuerySet, When

from dashboard.core.index_scans import append_ordering, scan_index
from dashboard.nodaro.outcomes import Outcome
from dashboard.nodaro.routes import list_stored_templates
from dashboard.traffic.ingest.request_log import get_open_requests
from dashboard.traffic.models import RequestLog
from dashboard.traffic.queries.outcome_search import OutcomeSearch, list_stored_statuses
from dashboard.traffic.subjects import SUBJECT_COLUMN_BY_CAUSE

MAX_SCANNED_ROWS = 2000
EXPORT_BATCH_SIZE = 2000


class LogCursor(NamedTuple):
    """A position in the log's order, unaffected by newer requests."""

    sent_at: datetime
    pk: int


class LogSnapshot(NamedTuple):
    """The rows that were stored at one time. A row can arrive long after its `sent_at`."""

    max_pk: int
    open_since: datetime | None
    """The oldest open match's time. Later rows are included, as responses replace open rows."""


class LogPage(NamedTuple):
    rows: list[Any]
    next_cursor: LogCursor | None
    """The next page's cursor, or None if the search is complete. It can be set on a short page."""


@dataclass(frozen=True, kw_only=True)
class RequestSearch:
    """Search criteria. An empty field matches everything. `until` is exclusive."""

    token_ids: Collection[int | None] = ()
    """None matches unattributed requests."""
    causes: Collection[str] = ()
    statuses: Collection[int | None] = ()
    """None matches requests without a response."""
    outcomes: Collection[Outcome] = ()
    route: str = ""
    address: str = ""
    client: str = ""
    subject: str = ""
    """See `SUBJECT_COLUMN_BY_CAUSE`. It has no index, so the scan uses the cause index."""
    since: datetime | None = None
    until: datetime | None = None
    snapshot: LogSnapshot | None = None

    @cached_property
    def filters(self) -> dict[str, Collection[object]]:
        """The allowed values of each filtered column."""
        texts = {"address": self.address, "client": self.client}
        collections = {
            "token_id": self.token_ids,
            "cause": self.causes,
            "status": list_stored_statuses(self.statuses),
            "outcome": self.outcomes,
        }
        filters: dict[str, Collection[object]] = {
            name: values for name, values in collections.items() if values
        }
        if self.route:
            filters["route"] = list_stored_templates(self.route)
        if self.subject:
            causes = [
                cause
                for cause in SUBJECT_COLUMN_BY_CAUSE
                if not self.causes or cause in self.causes
            ]
            filters |= {"subject": [self.subject], "cause": causes or [""]}
        return filters | {name: [text] for name, text in texts.items() if text}

    def fetch_page(self, *columns: str, size: int, before: LogCursor | None = None) -> LogPage:
        """Return up to `size` rows, as named tuples of `sent_at`, `pk` and `columns`."""
        column, scan_start = self._find_most_selective_filter(
            self._filter_by_time(self.since, before)
        )
        queryset = self._filter_by_time(scan_start or self.since, before)
        queryset = self._apply_conditions(queryset, scanned_column=column)
        unique_rows = {
            row
            for scan in self._build_index_scans(queryset, column)
            for row in scan.values_list("sent_at", "pk", *columns, named=True)[: size + 1]
        }
        rows = sorted(unique_rows, key=get_row_cursor, reverse=True)
        if len(rows) > size:
            return LogPage(rows[:size], get_row_cursor(rows[size - 1]))
        return LogPage(rows, LogCursor(scan_start, 0) if scan_start else None)

    def take_snapshot(self) -> LogSnapshot:
        max_pk = RequestLog.objects.aggregate(max_pk=Max("pk"))["max_pk"] or 0
        open_times = self._apply_conditions(get_open_requests()).values_list("sent_at", flat=True)
        return LogSnapshot(max_pk, min(open_times, default=None))

    def iterate_rows(self, *columns: str) -> Iterator[Any]:
        """Yield every match. No query stays open between pages, so a slow reader blocks nothing."""
        page = self.fetch_page(*columns, size=EXPORT_BATCH_SIZE)
        yield from page.rows
        while page.next_cursor:
            page = self.fetch_page(*columns, size=EXPORT_BATCH_SIZE, before=page.next_cursor)
            yield from page.rows

    @cached_property
    def _outcome_search(self) -> OutcomeSearch:
        return OutcomeSearch(self.outcomes)

    def _apply_conditions(
        self, queryset: QuerySet[RequestLog], *, scanned_column: str = ""
    ) -> QuerySet[RequestLog]:
        """Apply the snapshot, and each filter that a scan of `scanned_column` does not."""
        conditions = [
            _build_any_condition(name, values)
            for name, values in self.filters.items()
            if name not in (scanned_column, "outcome")
        ]
        if self.outcomes:
            conditions.append(self._outcome_search.condition)
        if self.snapshot:
            max_pk, open_since = self.snapshot
            conditions.append(
                Q(pk__lte=max_pk) | (Q(sent_at__gte=open_since) if open_since else Q())
            )
        if not conditions:
            return queryset
        # Wrapping the conditions in CASE prevents the planner from choosing another index.
        return queryset.filter(Case(When(Q(*conditions), then=True), default=False))

    def _filter_by_time(
        self, since: datetime | None, before: LogCursor | None
    ) -> QuerySet[RequestLog]:
        """Apply at most one bound at each end. Given two, SQLite may scan from the looser one."""
        queryset = (
            RequestLog.objects.filter(sent_at__gte=since) if since else RequestLog.objects.all()
        )
        if before and (self.until is None or before.sent_at < self.until):
            queryset = queryset.filter(sent_at__lte=before.sent_at)
            return queryset.exclude(sent_at=before.sent_at, pk__gte=before.pk)
        return queryset.filter(sent_at__lt=self.until) if self.until else queryset

    def _build_index_scans(
        self, queryset: QuerySet[RequestLog], column: str
    ) -> list[QuerySet[RequestLog]]:
        """Return one scan per value, because an index is ordered by time only within a value."""
        keys = [(column, value) for value in self.filters.get(column, ())]
        if column == "outcome":
            keys = self._outcome_search.index_keys
        scans = [scan_index(queryset, *key) for key in keys] or [queryset]
        return [append_ordering(scan, "sent_at", "pk").reverse() for scan in scans]

    def _find_most_selective_filter(
        self, queryset: QuerySet[RequestLog]
    ) -> tuple[str, datetime | None]:
        """Return the column whose bounded scan reaches furthest back, and the scan's oldest time.

        The time is None if the scan covers all matching rows.
        """
        if len(self.filters) < 2 and not self.outcomes:
            return next(iter(self.filters), ""), None
        scan_starts = {}
        for column in (name for name in self.filters if name != "subject"):
            scans = self._build_index_scans(queryset, column)
            depth = max(MAX_SCANNED_ROWS // len(scans), 1)
            times = (scan.values_list("sent_at", flat=True) for scan in scans)
            boundaries = [
                sent_at for scan_times in times for sent_at in scan_times[depth : depth + 1]
            ]
            if not boundaries:
                return column, None
            scan_starts[column] = max(boundaries)
        return min(scan_starts.items(), key=lambda item: item[1])


def get_row_cursor(row: Any) -> LogCursor:
    return LogCursor(row.sent_at, row.pk)


def _build_any_condition(column: str, values: Collection[object]) -> Q:
    columns = sorted(set(SUBJECT_COLUMN_BY_CAUSE.values())) if column == "subject" else [column]
    return reduce(or_, (Q(**{name: value}) for name in columns for value in values))
