"""Exclusive access to the SQLite database that is copied."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.db import connection

from dashboard.cli.database_copy import errors


def require_sqlite_file() -> None:
    if connection.vendor != "sqlite":
        raise errors.SourceNotSqliteError
    if not (path := Path(connection.settings_dict["NAME"])).exists():
        raise errors.SourceMissingError(path=str(path))


@contextmanager
def open_source() -> Iterator[sqlite3.Connection]:
    """Open the database with a lock that excludes every other connection, even an idle one."""
    path = str(connection.settings_dict["NAME"])
    connection.close()
    try:
        with closing(sqlite3.connect(path, timeout=1, autocommit=True)) as source:
            source.execute("PRAGMA locking_mode=EXCLUSIVE")
            source.execute("BEGIN EXCLUSIVE")
            yield source
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise errors.SourceInUseError(path=path) from None
        raise errors.SourceUnreadableError(path=path, cause=str(error)) from None


def count_rows_by_table(source: sqlite3.Connection) -> dict[str, int]:
    tables = source.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return {
        table: source.execute(f"SELECT count(*) FROM {quote_name(table)}").fetchone()[0]
        for (table,) in tables
    }


def get_last_id(source: sqlite3.Connection, table: str) -> int:
    """Return the highest ID that `table` ever assigned, even if that row was deleted, or 0."""
    row = source.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", [table]).fetchone()
    return int(row[0]) if row else 0


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
