"""A PostgreSQL backend that keeps no session state, so that it works through a transaction pooler.

Each query carries its settings as `SET LOCAL`, in the same message and so the same transaction.
They include the timeouts that bound how long a frozen process can block the others.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any, Self

import psycopg
from django.db.backends.postgresql import base, operations, schema
from psycopg.abc import Buffer
from psycopg.pq import TransactionStatus
from psycopg.types.datetime import TimestamptzLoader

IDLE_TIMEOUT_MILLISECONDS = 15_000
LOCK_TIMEOUT_MILLISECONDS = 20_000  # Longer, so that a waiter outlasts an idle transaction.
# With PostgreSQL's spinning-disk default of 4, one log page sorts an hour of rows.
RANDOM_PAGE_COST = 1.1

# Other statements either cannot run in a transaction block, or must run in an aborted one.
_QUERY_PATTERN = re.compile(r"[\s(]*(SELECT|INSERT|UPDATE|DELETE|WITH|EXPLAIN|ANALYZE)\b", re.I)

# PostgreSQL's idle timeout does not cover a client that stops in the middle of a COPY, a pipeline
# or a large result.
_TERMINATE_STALLED_SESSIONS_SQL = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
        AND application_name = current_setting('application_name')
        AND state = 'active' AND wait_event_type = 'Client'
        AND query_start < clock_timestamp() - %s * interval '1 millisecond'
"""


class LocalSettingsCursor(psycopg.ClientCursor[Any]):
    """A cursor that applies the database's settings to the transaction of each query."""

    def __init__(self, database: DatabaseWrapper) -> None:
        super().__init__(database.connection)
        self._database = database

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if not (isinstance(query, str) and _QUERY_PATTERN.match(query)):
            return super().execute(query, params, **options)
        with self._database.detect_lock_timeout():
            super().execute(self._database.build_settings_sql() + query, params, **options)
        while self.nextset():  # Skip the results of SET.
            pass
        return self

    def executemany(self, *args: Any, **options: Any) -> None:
        with self._apply_settings():
            super().executemany(*args, **options)

    @contextmanager
    def copy(self, *args: Any, **options: Any) -> Iterator[psycopg.Copy]:
        try:
            with self._apply_settings(), super().copy(*args, **options) as copy:
                yield copy
        except ValueError as error:  # psycopg's failure to unpack a terminated session's results.
            if self.connection.closed:
                raise psycopg.OperationalError("the connection was closed during COPY") from error
            raise

    @contextmanager
    def _apply_settings(self) -> Iterator[None]:
        """Send the settings separately, for an operation that accepts only one statement."""
        transaction = self.connection.transaction() if self.connection.autocommit else nullcontext()
        with self._database.detect_lock_timeout(), transaction:
            super().execute(self._database.build_settings_sql())
            yield


class UtcLoader(TimestamptzLoader):
    """Converts to UTC. Django's loader assumes that the session's time zone is UTC already."""

    def load(self, data: Buffer) -> datetime:
        return super().load(data).astimezone(UTC)


class DatabaseOperations(operations.DatabaseOperations):
    connection: DatabaseWrapper

    def last_executed_query(self, cursor: Any, sql: Any, params: Any) -> Any:
        query = super().last_executed_query(cursor, sql, params)
        return query and query.removeprefix(self.connection.build_settings_sql())


class DatabaseSchemaEditor(schema.DatabaseSchemaEditor):
    def __enter__(self) -> Self:
        # Migrations share one transaction, and ALTER TABLE rejects a table with pending checks.
        if self.connection.in_atomic_block:
            self.connection.check_constraints()
        return super().__enter__()


class DatabaseWrapper(base.DatabaseWrapper):
    SchemaEditorClass = DatabaseSchemaEditor
    ops_class = DatabaseOperations

    lock_timeout_milliseconds = LOCK_TIMEOUT_MILLISECONDS
    idle_timeout_milliseconds = IDLE_TIMEOUT_MILLISECONDS
    _has_lock_timed_out = False

    def build_settings_sql(self) -> str:
        return (
            f"SET LOCAL random_page_cost = {RANDOM_PAGE_COST}; SET LOCAL TIME ZONE 'UTC'; "
            f"SET LOCAL lock_timeout = {self.lock_timeout_milliseconds}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {self.idle_timeout_milliseconds}; "
        )

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        connection.adapters.register_loader("timestamptz", UtcLoader)
        return connection

    def create_cursor(self, name: str | None = None) -> LocalSettingsCursor:
        """Return a client-side cursor, even for a `name`: a named one outlives its transaction."""
        return LocalSettingsCursor(self)

    def is_pooled(self) -> bool:
        """Return whether a pooler is in use, which reports a process ID of its own at login."""
        with self.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid()")
            return bool(cursor.fetchone()[0] != self.connection.info.backend_pid)

    @contextmanager
    def detect_lock_timeout(self) -> Iterator[None]:
        """After a lock timeout, terminate stalled sessions, so that a retry succeeds."""
        try:
            yield
        except psycopg.errors.LockNotAvailable:
            self._has_lock_timed_out = True
            self._terminate_stalled_sessions()
            raise

    def rollback(self) -> None:
        super().rollback()
        self._terminate_stalled_sessions()

    def _configure_timezone(self, connection: Any) -> bool:
        """Skip Django's session-level SET."""
        return False

    def _terminate_stalled_sessions(self) -> None:
        """Do nothing in an aborted transaction: `rollback` calls this again."""
        if not self._has_lock_timed_out or self.connection is None:
            return
        if self.connection.info.transaction_status == TransactionStatus.IDLE:
            self._has_lock_timed_out = False
            with suppress(psycopg.Error), self.connection.transaction():
                self.connection.execute(
                    _TERMINATE_STALLED_SESSIONS_SQL, [self.idle_timeout_milliseconds]
                )
