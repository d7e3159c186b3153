"""Conversion between records and request log rows.

The mapping is derived from `RequestRecord`: each stored field has a column of the same name.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection, models
from django.db.models import QuerySet

from dashboard.core import bulk_sql
from dashboard.core.periods import from_epoch
from dashboard.nodaro.routes import requires_token
from dashboard.traffic.models import RequestLog
from dashboard.traffic.models.record_columns import STORED_FIELDS
from dashboard.traffic.records import RequestRecord

MAX_INDEXED_TEXT_LENGTH = 64


class _ColumnConverter(NamedTuple):
    to_column: Callable[[Any], Any]
    to_record: Callable[[Any], Any]


def _find_converter(name: str) -> _ColumnConverter | None:
    """Return the conversion that the column's type requires, if any."""
    match RequestLog._meta.get_field(name):
        case models.DateTimeField():
            return _ColumnConverter(from_epoch, datetime.timestamp)
        case models.TextField(null=True):  # Nullable to allow a partial index.
            return _ColumnConverter(
                lambda text: text[:MAX_INDEXED_TEXT_LENGTH] or None, lambda text: text or ""
            )
        case models.IntegerField(null=True):  # An out-of-range header must not fail the insert.
            return _ColumnConverter(
                lambda value: value if value is None or abs(value) < 2**31 else None,
                lambda value: value,
            )
    return None


_CONVERTERS = {name: converter for name in STORED_FIELDS if (converter := _find_converter(name))}
_COPIED_FIELDS = tuple(name for name in STORED_FIELDS if name not in _CONVERTERS)
_get_copied_values = attrgetter(*_COPIED_FIELDS)


def insert_records(gateway_id: UUID, entries: Iterable[tuple[RequestRecord, int | None]]) -> None:
    """Insert one gateway's records, each with its token's id."""
    gateway = RequestLog._meta.get_field("open_at").get_db_prep_value(gateway_id, connection)
    columns = ("token_id", "open_at_id", "number", *_COPIED_FIELDS, *_CONVERTERS)
    rows = (
        (
            token_id,
            *((gateway, record.number) if record.is_open else (None, None)),
            *_get_copied_values(record),
            *[
                converter.to_column(getattr(record, name))
                for name, converter in _CONVERTERS.items()
            ],
        )
        for record, token_id in entries
    )
    bulk_sql.insert_rows(RequestLog, columns, rows)


def convert_to_record(row: RequestLog) -> RequestRecord:
    values = {name: getattr(row, name) for name in STORED_FIELDS}
    for name, converter in _CONVERTERS.items():
        values[name] = converter.to_record(values[name])
    record = RequestRecord(**values)
    record.requires_token = requires_token(record.method, record.route)
    record.body_pending = row.open_at_id is not None and record.status is not None
    return record


def get_open_requests() -> QuerySet[RequestLog]:
    """Return the open requests. Adding a time or token filter would bypass their partial index."""
    return RequestLog.objects.filter(open_at__isnull=False)
