"""The copy itself. It is one PostgreSQL transaction, so an interruption leaves the target empty."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from django.core.management import call_command
from django.db import DEFAULT_DB_ALIAS, DataError, IntegrityError, connection, connections
from django.db.utils import load_backend

from dashboard.cli.database_copy import errors
from dashboard.cli.database_copy.source import (
    count_rows_by_table,
    get_last_id,
    open_source,
    quote_name,
)
from dashboard.core.bulk_sql import copy_rows
from dashboard.core.schema import hold_migration_lock

type ProgressCallback = Callable[[str], None]

COPY_BATCH_SIZE = 20_000
PROGRESS_INTERVAL_SECONDS = 2

_COLUMNS_SQL = """
    SELECT column_name, data_type, is_identity = 'YES' FROM information_schema.columns
    WHERE table_schema = current_schema() AND table_name = %s ORDER BY ordinal_position
"""
# The statements that drop and recreate each foreign key, and each non-unique index.
_DEFERRED_DDL_SQL = """
    SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
        format(
            'ALTER TABLE %s ADD CONSTRAINT %I %s',
            conrelid::regclass, conname, pg_get_constraintdef(oid)
        )
    FROM pg_constraint JOIN pg_stat_user_tables ON relid = conrelid
    WHERE contype = 'f' AND schemaname = current_schema()
    UNION ALL
    SELECT format('DROP INDEX %s', indexrelid::regclass), pg_get_indexdef(indexrelid)
    FROM pg_stat_user_indexes JOIN pg_index USING (indexrelid)
    WHERE schemaname = current_schema() AND NOT indisunique
"""


def copy_database(target_settings: dict[str, Any], report: ProgressCallback) -> dict[str, int]:
    """Copy every table to the empty target, and return the verified row count of each."""
    with open_source() as source:
        source_counts = count_rows_by_table(source)
        with _use_as_default_database(target_settings), hold_migration_lock():
            if existing_tables := connection.introspection.table_names():
                raise errors.TargetNotEmptyError(table=existing_tables[0])
            report("Creating tables")
            row_counts = {table: source_counts[table] for table in _create_empty_tables()}
            with _defer_indexes(report):
                for table, row_count in row_counts.items():
                    _copy_table(source, table, row_count, report)
            report("Verifying row counts")
            for table, row_count in row_counts.items():
                _verify_row_count(table, row_count)
                _execute_sql(f"ANALYZE {quote_name(table)}")
    return row_counts


@contextmanager
def _use_as_default_database(database_settings: dict[str, Any]) -> Iterator[None]:
    """Replace the default connection, which is the one that data migrations query."""
    [complete_settings] = connections.configure_settings(
        {DEFAULT_DB_ALIAS: database_settings}
    ).values()
    previous = connections[DEFAULT_DB_ALIAS]
    target = load_backend(complete_settings["ENGINE"]).DatabaseWrapper(complete_settings)
    connections[DEFAULT_DB_ALIAS] = target
    try:
        yield
    finally:
        connections[DEFAULT_DB_ALIAS] = previous
        target.close()


def _create_empty_tables() -> list[str]:
    call_command("migrate", verbosity=0, skip_checks=True)
    call_command("createcachetable", verbosity=0)
    tables = connection.introspection.table_names()
    connection.check_constraints()  # TRUNCATE rejects a table with pending checks.
    _execute_sql(f"TRUNCATE {', '.join(map(quote_name, tables))} RESTART IDENTITY")
    return tables


@contextmanager
def _defer_indexes(report: ProgressCallback) -> Iterator[None]:
    """Build indexes and check foreign keys after the block, which is faster than for each row."""
    statements = _execute_sql(_DEFERRED_DDL_SQL)
    for drop_sql, _ in statements:
        _execute_sql(drop_sql)
    yield
    report("Building indexes and checking foreign keys")
    for _, create_sql in reversed(statements):
        _execute_sql(create_sql)


def _copy_table(
    source: sqlite3.Connection, table: str, row_count: int, report: ProgressCallback
) -> None:
    columns = _execute_sql(_COLUMNS_SQL, [table])
    # COPY parses SQLite's other values as they are. A duration is stored as microseconds.
    expressions = ", ".join(
        quote_name(name) + (" || ' microseconds'" if data_type == "interval" else "")
        for name, data_type, _ in columns
    )
    rows = source.execute(f"SELECT {expressions} FROM {quote_name(table)}")
    column_names = [name for name, *_ in columns]
    reported_at = time.monotonic()
    for copied_count in range(0, row_count, COPY_BATCH_SIZE):
        if time.monotonic() - reported_at >= PROGRESS_INTERVAL_SECONDS:
            report(f"{table}: {copied_count:,} of {row_count:,} rows")
            reported_at = time.monotonic()
        _write_rows(table, column_names, islice(rows, COPY_BATCH_SIZE))
    for name, _, is_identity in columns:
        if is_identity:
            _execute_sql(
                "SELECT setval(pg_get_serial_sequence(%s, %s), "
                f"greatest(max({quote_name(name)}), %s) + 1, false) FROM {quote_name(table)}",
                [quote_name(table), name, get_last_id(source, table)],
            )
    report(f"{table}: {row_count:,} of {row_count:,} rows")


def _write_rows(table: str, column_names: list[str], rows: Iterator[tuple[object, ...]]) -> None:
    try:
        copy_rows(table, column_names, rows)
    except (DataError, IntegrityError) as error:
        # The message's other lines quote the row.
        raise errors.RowRejectedError(table=table, cause=str(error).partition("\n")[0]) from None


def _verify_row_count(table: str, source_count: int) -> None:
    [[target_count]] = _execute_sql(f"SELECT count(*) FROM {quote_name(table)}")
    if target_count != source_count:
        raise errors.RowCountMismatchError(
            table=table, source_count=source_count, target_count=target_count
        )


def _execute_sql(statement: str, parameters: list[Any] | None = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []
