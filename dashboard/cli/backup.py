"""Consistent database backups that exclude sessions, sign-in links and the Nodaro login."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from django.db import connection

from dashboard.account.models import Connection
from dashboard.account.restore import prepare_for_backup
from dashboard.cli.errors import (
    BackupExistsError,
    BackupWriteError,
    NothingToBackUpError,
    PgDumpFailedError,
    PgDumpNotFoundError,
    PgDumpPooledError,
)
from dashboard.users.sign_in_links import admin_exists

# The connection row is reinserted without its credentials: using a stale refresh token from a
# backup would also revoke the live login.
EXCLUDED_TABLES = [
    "connection_connection",
    "django_session",
    "people_link",
    "cache",
    "storage_lease",
]


def write_backup(target: Path) -> None:
    """Write a backup to `target` atomically."""
    if target.exists():
        raise BackupExistsError(path=str(target))
    # With the wrong user or settings, any command creates a new, empty database.
    if not (admin_exists() or Connection.objects.exists()):
        raise NothingToBackUpError(database=str(connection.settings_dict["NAME"]))
    copy_database = _copy_sqlite if connection.vendor == "sqlite" else _dump_postgresql
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tokendeck-") as directory:
            temporary_path = Path(directory) / "backup"
            temporary_path.touch(mode=0o600)
            copy_database(temporary_path)
            temporary_path.rename(target)
    except OSError as error:
        raise BackupWriteError(path=str(target), cause=error.strerror) from None


def _copy_sqlite(output_path: Path) -> None:
    with connection.cursor() as cursor:
        cursor.execute("VACUUM INTO %s", [str(output_path)])
    with closing(sqlite3.connect(output_path)) as backup, backup:
        backup.execute("PRAGMA secure_delete=ON")
        for table in EXCLUDED_TABLES:
            backup.execute(f"DELETE FROM {table}")
        backup.execute(*_build_connection_insert(placeholder="?"))


def _dump_postgresql(output_path: Path) -> None:
    # pg_dump clears its session's search_path, which a pooler would pass on to the servers.
    if connection.is_pooled():  # type: ignore[attr-defined]
        raise PgDumpPooledError
    # Django builds psql's arguments, which pg_dump shares, with the password in the environment.
    options = ["--no-owner", "--no-acl", "--encoding=UTF8"]
    options += [f"--exclude-table-data={table}" for table in EXCLUDED_TABLES]
    [_psql, *arguments], client_environment = connection.client.settings_to_cmd_args_env(
        connection.settings_dict, [*options, f"--file={output_path}"]
    )
    if not (pg_dump := shutil.which("pg_dump")):
        raise PgDumpNotFoundError
    environment = {**os.environ, **(client_environment or {})}
    dump = subprocess.run([pg_dump, *arguments], env=environment, capture_output=True, text=True)
    if dump.returncode:
        raise PgDumpFailedError(stderr=" ".join(dump.stderr.split()))
    insert = connection.ops.compose_sql(*_build_connection_insert(placeholder="%s"))  # type: ignore[attr-defined]
    with output_path.open("a", encoding="utf-8") as file:
        file.write(f"RESET search_path;\n{insert};\n")


def _build_connection_insert(*, placeholder: str) -> tuple[str, list[object]]:
    row, fields = prepare_for_backup(Connection.get_current()), Connection._meta.fields
    columns = ", ".join(str(field.column) for field in fields)
    return (
        f"INSERT INTO {Connection._meta.db_table} ({columns}) "
        f"VALUES ({', '.join(placeholder for _ in fields)})",
        [field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields],
    )
