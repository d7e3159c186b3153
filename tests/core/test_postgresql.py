"""The PostgreSQL backend: no session state, and bounded waits for a frozen process."""

import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

import psutil
import pytest
from django.db import connection, transaction

from dashboard.core.lock_timeout import limit_lock_wait
from dashboard.core.models import Lease
from tests.installation import DIRECT_POSTGRESQL_URL, POSTGRESQL_URL
from tests.waiting import wait_until

pytestmark = [pytest.mark.postgresql, pytest.mark.postgresql_only, pytest.mark.direct_connection]

SETTINGS_SQL = """
    SELECT current_setting('random_page_cost'), current_setting('TimeZone'),
        current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')
"""
SCRIPT_HEADER = """
import os, signal
from django.db import OperationalError, connection, transaction
from dashboard.core.bulk_sql import copy_rows
from dashboard.core.schema import hold_migration_lock

connection.idle_timeout_milliseconds = 2000
cursor = connection.cursor()

def freeze_process():
    os.kill(os.getpid(), signal.SIGSTOP)

def generate_rows():
    yield [1]
    freeze_process()
    yield [2]
"""
FROZEN_SCRIPT = """
with transaction.atomic():
    cursor.execute("UPDATE counter SET value = value + 100")
    {statement}
"""
# Retries as a job does.
WAITING_SCRIPT = """
connection.lock_timeout_milliseconds = 1000
for attempt in range(10):
    try:
        with transaction.atomic():
            cursor.execute("UPDATE counter SET value = value + 1")
        break
    except OperationalError:
        continue
"""
FREEZING_STATEMENTS = {
    "between_statements": "freeze_process()",
    "in_copy": "copy_rows('counter', ['value'], generate_rows())",
    "in_pipeline": "cursor.executemany('INSERT INTO counter VALUES (%s)', generate_rows())",
}


def read_settings():
    with connection.cursor() as cursor:
        return cursor.execute(SETTINGS_SQL).fetchone()


@contextmanager
def start_frozen_process(install, script):
    command = [*install.command, "shell", "--no-imports", "-c", SCRIPT_HEADER + script]
    with psutil.Popen(command, env=install.environment, stderr=subprocess.PIPE) as process:
        try:
            wait_until(lambda: process.status() == psutil.STATUS_STOPPED, timeout_seconds=90)
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def test_settings_apply_to_each_query_and_not_to_session(transactional_db):
    assert read_settings() == ("1.1", "UTC", "20s", "15s")
    with transaction.atomic():
        assert read_settings() == ("1.1", "UTC", "20s", "15s")
    with limit_lock_wait():
        assert read_settings() == ("1.1", "UTC", "1s", "15s")
    assert read_settings() == ("1.1", "UTC", "20s", "15s")

    session_settings_sql = "SELECT name FROM pg_settings WHERE setting != reset_val"
    changed = {name for (name,) in connection.connection.execute(session_settings_sql)}
    assert not changed & {"random_page_cost", "TimeZone", "lock_timeout"}


def test_datetime_round_trips_in_any_server_time_zone(transactional_db):
    expires_at = datetime(2027, 1, 9, 23, 30, tzinfo=UTC)
    Lease.objects.create(name="example", expires_at=expires_at)

    assert repr(Lease.objects.get().expires_at) == repr(expires_at)


def test_iterator_opens_no_server_side_cursor(transactional_db):
    Lease.objects.bulk_create(Lease(name=name, expires_at=datetime.now(UTC)) for name in "abc")

    leases = Lease.objects.order_by("name").iterator(chunk_size=1)

    assert next(leases).name == "a"
    assert connection.connection.execute("SELECT name FROM pg_cursors").fetchall() == []
    assert [lease.name for lease in leases] == ["b", "c"]


def test_is_pooled_detects_pgbouncer(transactional_db):
    assert connection.is_pooled() == (POSTGRESQL_URL != DIRECT_POSTGRESQL_URL)


@pytest.mark.parametrize("statement", FREEZING_STATEMENTS.values(), ids=FREEZING_STATEMENTS)
def test_frozen_transaction_is_rolled_back_for_waiter(install, statement):
    install.execute_sql("CREATE TABLE counter AS SELECT 0 AS value")

    with start_frozen_process(install, FROZEN_SCRIPT.format(statement=statement)) as frozen:
        install.run_command("shell", "-c", SCRIPT_HEADER + WAITING_SCRIPT)
        assert install.execute_sql("SELECT value FROM counter") == [(1,)]
        frozen.resume()
        _, stderr = frozen.communicate(timeout=30)

    assert b"The database cannot be used" in stderr
    assert install.execute_sql("SELECT value FROM counter") == [(1,)]


@pytest.mark.parametrize("is_killed", [True, False], ids=["killed", "frozen"])
def test_migration_lock_is_released_when_holder_fails(install, is_killed):
    holder_script = """
with hold_migration_lock():
    cursor.execute("CREATE TABLE unfinished (id int)")
    freeze_process()
"""
    waiter_script = """
connection.lock_timeout_milliseconds = 50
with hold_migration_lock():
    cursor.execute("CREATE TABLE unfinished (id int)")
"""
    with start_frozen_process(install, holder_script) as holder:
        if is_killed:
            holder.kill()
        install.run_command("shell", "-c", SCRIPT_HEADER + waiter_script)

    database_filter = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    assert install.count_rows("pg_locks", f"locktype = 'advisory' AND {database_filter}") == 0
