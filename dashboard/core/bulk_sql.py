"""Bulk writes in raw SQL. The ORM is too slow for the gateway and cannot upsert increments."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.db import connection, models

type SqlRows = Iterable[Sequence[object]]

MERGE_REPLACE = "{new}"
MERGE_ADD = "{old} + {new}"
MERGE_MIN = "CASE WHEN {new} < {old} THEN {new} ELSE {old} END"
MERGE_MAX = "CASE WHEN {new} > {old} THEN {new} ELSE {old} END"


def yield_to_writers(seconds: float = 0.01) -> None:
    """Sleep between a long task's writes. SQLite's lock is unfair, so other writers can starve."""
    time.sleep(seconds)


def insert_rows(model: type[models.Model], columns: Sequence[str], rows: SqlRows) -> None:
    if connection.vendor == "sqlite":
        _execute_insert(model, columns, rows)
    elif rows := list(rows):  # COPY is several times faster than as many INSERTs.
        copy_rows(model._meta.db_table, columns, rows)


def copy_rows(table: str, columns: Sequence[str], rows: SqlRows) -> None:
    """Stream `rows` to PostgreSQL with one COPY."""
    with (
        connection.wrap_database_errors,
        connection.cursor() as cursor,
        cursor.copy(f"COPY {_quote_names(table)} ({_quote_names(*columns)}) FROM STDIN") as copy,
    ):
        for row in rows:
            copy.write_row(row)


def upsert_rows(
    model: type[models.Model],
    unique_columns: Sequence[str],
    merge_rules: Mapping[str, str],
    rows: SqlRows,
) -> None:
    """Insert or merge `rows`, which list `unique_columns` and then the `merge_rules` columns."""
    table = _quote_names(model._meta.db_table)
    assignments = ", ".join(
        f"{column} = {rule.format(old=f'{table}.{column}', new=f'excluded.{column}')}"
        for column, rule in zip(map(_quote_names, merge_rules), merge_rules.values(), strict=True)
    )
    on_conflict = f"ON CONFLICT ({_quote_names(*unique_columns)}) DO UPDATE SET {assignments}"
    _execute_insert(model, (*unique_columns, *merge_rules), rows, on_conflict)


def _execute_insert(
    model: type[models.Model], columns: Sequence[str], rows: SqlRows, on_conflict: str = ""
) -> None:
    fields = {field.attname: field for field in model._meta.fields}
    datetime_indexes = [
        i for i, name in enumerate(columns) if isinstance(fields[name], models.DateTimeField)
    ]
    adapt = connection.ops.adapt_datetimefield_value
    values: list[list[Any]] = [list(row) for row in rows]
    for row in values:
        for index in datetime_indexes:
            row[index] = adapt(row[index])
    if values:
        target = f"{_quote_names(model._meta.db_table)} ({_quote_names(*columns)})"
        placeholders = ", ".join(["%s"] * len(columns))
        with connection.cursor() as cursor:
            cursor.executemany(
                f"INSERT INTO {target} VALUES ({placeholders}) {on_conflict}", values
            )


def _quote_names(*names: str) -> str:
    return ", ".join(map(connection.ops.quote_name, names))
