"""Database setup and migration, serialized across processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.fernet import InvalidToken
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection, transaction
from django.db.migrations.loader import MigrationLoader

from dashboard.core import secret_keys
from dashboard.core.errors import (
    MalformedEncryptionKeyError,
    SchemaOutdatedError,
    SchemaTooNewError,
    WrongEncryptionKeyError,
)
from dashboard.core.fingerprints import load_fingerprint_function
from dashboard.core.sqlite_file import reserve_wal_index_space

ADVISORY_LOCK_ID = int.from_bytes(b"tokendck")
LOCK_TIMEOUT_SQLSTATE = "55P03"


def open_database(*, upgrade: bool) -> None:
    """Set up an empty database, and migrate an older one if `upgrade` allows it."""
    applied, known = _read_migrations()
    cache_table = settings.CACHES["default"]["LOCATION"]
    # An up-to-date database is opened with no lock and no write.
    if applied != known or cache_table not in connection.introspection.table_names():
        _migrate_database(upgrade=upgrade)
    _check_encryption_key()
    if connection.vendor == "sqlite":
        reserve_wal_index_space(Path(connection.settings_dict["NAME"]))


def _read_migrations() -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """Return the applied migrations and those that this version knows."""
    loader = MigrationLoader(connection)
    return set(loader.applied_migrations), set(loader.graph.nodes)


def _migrate_database(*, upgrade: bool) -> None:
    with hold_migration_lock():
        applied, known = _read_migrations()
        if applied - known:
            raise SchemaTooNewError
        if known - applied:
            if applied and not upgrade:
                raise SchemaOutdatedError
            if not applied:
                _enable_incremental_vacuum()
            call_command("migrate", verbosity=0, skip_checks=True)
        call_command("createcachetable", verbosity=0)


@contextmanager
def hold_migration_lock() -> Iterator[None]:
    """Exclude other migrations. On PostgreSQL the block is one transaction, which owns the lock."""
    if connection.vendor == "sqlite":
        with secret_keys.get_data_directory_lock():
            yield
        return
    while True:
        with transaction.atomic():
            if _try_acquire_advisory_lock():
                yield
                return


def _try_acquire_advisory_lock() -> bool:
    """Return False after a lock timeout, as another process's migration may take any time."""
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [ADVISORY_LOCK_ID])
    except OperationalError as error:
        if getattr(error.__cause__, "sqlstate", None) != LOCK_TIMEOUT_SQLSTATE:
            raise
        transaction.set_rollback(True)
        return False
    return True


def _enable_incremental_vacuum() -> None:
    """Enable incremental vacuum. This rewrites the file, so it is only fast on a new database."""
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA auto_vacuum=INCREMENTAL")
            cursor.execute("VACUUM")


def _check_encryption_key() -> None:
    source = secret_keys.ENCRYPTION_KEY_SOURCE.location
    try:
        load_fingerprint_function()
    except InvalidToken:
        raise WrongEncryptionKeyError(source=source) from None
    except ValueError:
        raise MalformedEncryptionKeyError(source=source) from None
