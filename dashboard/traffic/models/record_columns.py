"""Model columns generated from `RequestRecord`, the only declaration of a request's fields."""

from types import NoneType
from typing import Any, get_args

from django.db import models
from msgspec.structs import FieldInfo, fields

from dashboard.traffic.records import RequestRecord

TRANSIENT_FIELDS = ("requires_token", "probe", "number", "body_pending")
"""The `RequestRecord` fields that a completed request's row does not store."""
STORED_FIELDS = tuple(
    name for name in RequestRecord.__struct_fields__ if name not in TRANSIENT_FIELDS
)
PARTIALLY_INDEXED_FIELDS = ("cause", "execution_id")
"""Stored as null when empty. SQLite uses a partial index for `column = ?` only if the index's
condition is IS NOT NULL."""

_COLUMN_CLASSES: dict[type, type[models.Field[Any, Any]]] = {
    str: models.TextField,
    bool: models.BooleanField,
    int: models.IntegerField,
    float: models.FloatField,
}


def add_record_columns[M: type[models.Model]](model: M) -> M:
    """Add a column for each of `STORED_FIELDS` that `model` does not declare itself."""
    declared_names = {column.name for column in model._meta.local_fields}
    for field in fields(RequestRecord):
        if field.name in STORED_FIELDS and field.name not in declared_names:
            _build_column(field).contribute_to_class(model, field.name)
    return model


def _build_column(field: FieldInfo) -> models.Field[Any, Any]:
    types = set(get_args(field.type) or [field.type])
    [value_type] = types - {NoneType}
    column_class = _COLUMN_CLASSES[value_type]
    if NoneType in types or field.name in PARTIALLY_INDEXED_FIELDS:
        return column_class(null=True)
    return column_class() if field.required else column_class(default=field.default)
