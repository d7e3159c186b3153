"""Consistency of the record, its batch format and the request log's columns."""

import json
import uuid
from types import NoneType
from typing import get_args

import pytest
from django.db import models
from msgspec.structs import fields, replace

from dashboard.traffic.ingest import request_log
from dashboard.traffic.models import RequestLog
from dashboard.traffic.models.record_columns import STORED_FIELDS
from dashboard.traffic.records import RequestRecord, decode_records, encode_record

# The released batch format, in order. Each value differs from the default. Append new fields.
BATCH_VALUES = {
    "sent_at": 1_800_000_000.25,
    "method": "POST",
    "route": "/v1/api/run",
    "credential": "fingerprint",
    "prefix": "ndr_5c61",
    "path": "a41f00",
    "address": "10.0.4.7",
    "client": "n8n",
    "counted": True,
    "requires_token": True,
    "duration_ms": 12.5,
    "status": 429,
    "code": "rate_limited",
    "cause": "token_budget",
    "limit": 30,
    "header_limit": 31,
    "header_remaining": 32,
    "header_reset": 33,
    "retry_after": 34,
    "execution_id": "execution-1",
    "organization_id": "organization-1",
    "waited_ms": 1.5,
    "probe": True,
    "number": 7,
    "long_running": True,
    "body_pending": True,
    "not_queued_reason": "queue_full",
}
COLUMN_TYPES = {
    models.TextField: str,
    models.BooleanField: bool,
    models.IntegerField: int,
    models.FloatField: float,
    models.DateTimeField: float,
}


def write_and_read(record):
    request_log.insert_records(uuid.uuid4(), [(record, None)])
    return request_log.convert_to_record(RequestLog.objects.get())


def test_batch_format_is_positional_array_in_released_order():
    line = json.dumps(list(BATCH_VALUES.values()), separators=(",", ":")).encode()

    assert RequestRecord.__struct_fields__ == tuple(BATCH_VALUES)
    assert encode_record(RequestRecord(**BATCH_VALUES)) == line
    assert decode_records(line) == [RequestRecord(**BATCH_VALUES)]


def test_every_data_column_has_a_record_field():
    columns = {column.name for column in RequestLog._meta.fields}

    assert columns - {"id", "token", "open_at", "number"} == set(STORED_FIELDS)


def test_columns_match_record_field_types_and_defaults():
    for field in (field for field in fields(RequestRecord) if field.name in STORED_FIELDS):
        column = RequestLog._meta.get_field(field.name)
        types = set(get_args(field.type) or [field.type])

        assert types - {NoneType} == {COLUMN_TYPES[type(column)]}, field.name
        assert column.null or NoneType not in types, field.name
        assert not column.has_default() or column.default == field.default, field.name


@pytest.mark.postgresql
@pytest.mark.usefixtures("database")
@pytest.mark.parametrize(
    "record",
    [
        replace(RequestRecord(**BATCH_VALUES), probe=False, number=0),
        RequestRecord(
            sent_at=1_800_000_000.0, method="POST", route="/v1/api/run", requires_token=True
        ),
    ],
    ids=["all fields set", "defaults"],
)
def test_record_round_trips_through_log(record):
    assert write_and_read(record) == record


@pytest.mark.postgresql
@pytest.mark.usefixtures("database")
def test_write_drops_out_of_range_integer_and_truncates_indexed_text():
    stored = write_and_read(
        RequestRecord(**BATCH_VALUES | {"retry_after": 2**31, "execution_id": "x" * 99})
    )

    assert (stored.retry_after, stored.execution_id) == (None, "x" * 64)
