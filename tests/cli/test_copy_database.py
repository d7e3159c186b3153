"""`copy-database`, from the data directory of a release."""

import shutil
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.installation import PROJECT_ROOT, Installation

pytestmark = [pytest.mark.postgresql, pytest.mark.postgresql_only]

PASSWORD = "correct-horse-battery"
# Loading a row decrypts its secrets, so equal output means equal values.
DUMP_SCRIPT = """
from django.apps import apps
import json
for model in apps.get_models(include_auto_created=True):
    rows = [json.dumps(row, sort_keys=True, default=repr) for row in model._base_manager.values()]
    print(model._meta.db_table, *sorted(rows), sep="\\n")
"""
SCHEMA_SQL = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
    ORDER BY 1
"""


@pytest.fixture(scope="session")
def _upgraded_release(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("release"), postgresql=False) as install:
        shutil.unpack_archive(PROJECT_ROOT / "tests/releases/0.2.0.zip", install.data_directory)
        install.run_command("migrate")
        yield install


@pytest.fixture
def source(empty_install, _upgraded_release):
    empty_install.copy_from(_upgraded_release)
    return empty_install


@pytest.fixture
def target(tmp_path):
    with Installation(tmp_path / "target") as install:
        yield install


def count_tables(target):
    return target.count_rows("pg_tables", "schemaname = 'public'")


@pytest.mark.direct_connection
def test_copy_preserves_values_schema_and_sequences(source, target, install):
    source.execute_sql("UPDATE rotation_rotation SET disable_after = 259200000001")
    source.execute_sql("UPDATE audit_entry SET reason = '한국어 \\N' || char(9, 10, 13) || '\\.'")
    source.execute_sql("UPDATE sqlite_sequence SET seq = 5000 WHERE name = 'traffic_request'")
    expected_dump = source.run_command("shell", "--no-imports", "-c", DUMP_SCRIPT)

    result = source.run_unchecked("copy-database", target.database_url)

    assert result.returncode == 0, result.stderr
    request_count = source.count_rows("traffic_request")
    assert f"traffic_request: {request_count:,} of {request_count:,} rows" in result.stderr
    for name in ["secret", "encryption"]:
        path, setting = source.data_directory / f"{name}.key", f"TOKENDECK_{name.upper()}_KEY"
        target.environment[setting] = path.read_text().strip()
        assert f"{setting}: the current value of {path}" in result.stdout
        assert target.environment[setting] not in result.stdout + result.stderr
    assert target.run_command("shell", "--no-imports", "-c", DUMP_SCRIPT) == expected_dump
    assert target.execute_sql(SCHEMA_SQL) == install.execute_sql(SCHEMA_SQL)
    next_id_sql = "SELECT nextval(pg_get_serial_sequence('traffic_request', 'id'))"
    assert target.execute_sql(next_id_sql) == [(5001,)]
    target.run_command(
        "adduser", "new@example.com", "--role", "admin", "--password-stdin", stdin=PASSWORD
    )


def test_copy_killed_midway_leaves_target_empty_for_retry(source, target):
    with subprocess.Popen(
        [*source.command, "copy-database", target.database_url],
        env=source.environment,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any("rows" in line for line in process.stderr)
        process.kill()

    assert count_tables(target) == 0
    source.run_command("copy-database", target.database_url)
    assert target.count_rows("traffic_request") == source.count_rows("traffic_request") > 0


def test_copy_with_invalid_row_names_table_and_copies_nothing(source, target):
    source.execute_sql("UPDATE audit_entry SET reason = 'a' || char(0) || 'b'")

    result = source.run_unchecked("copy-database", target.database_url)

    assert result.returncode == 1
    assert "rejected a row of audit_entry" in result.stderr
    assert count_tables(target) == 0


def test_copy_rejects_non_empty_target(source, target):
    target.execute_sql("CREATE TABLE orders (id int)")

    assert "such as orders" in source.run_failing_command("copy-database", target.database_url)
    assert count_tables(target) == 1


def test_copy_with_database_url_set_creates_no_table(target):
    assert "unset DATABASE_URL" in target.run_failing_command("copy-database", target.database_url)
    assert count_tables(target) == 0


@pytest.mark.parametrize("server", ["web", "gateway"])
def test_copy_rejects_running_server(empty_install, target, server):
    empty_install.start_server("--only", server)

    error = empty_install.run_failing_command("copy-database", target.database_url)

    assert "Stop `tokendeck serve`" in error
    assert count_tables(target) == 0


def test_copy_errors_omit_password(source, target):
    address = urlsplit(target.database_url).netloc.rpartition("@")[2]
    url = f"postgresql://absent:{PASSWORD}@{address}/absent"
    for arguments in [[url], [url, url], [url.replace("postgresql", "mysql")]]:
        assert PASSWORD not in source.run_failing_command("copy-database", *arguments)


def test_copy_rejects_missing_source(empty_install, target):
    error = empty_install.run_failing_command("copy-database", target.database_url)

    assert "check TOKENDECK_DATA_DIR" in error
    assert not (empty_install.data_directory / "tokendeck.sqlite3").exists()
