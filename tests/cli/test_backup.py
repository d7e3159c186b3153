import re
import shutil
import stat
import subprocess

import pytest
import requests
from django.core.management import call_command

from dashboard.account.models import Connection
from dashboard.cli.errors import BackupExistsError, BackupWriteError, NothingToBackUpError
from dashboard.core import secret_keys
from tests.installation import PROJECT_ROOT, Installation
from tests.waiting import wait_until

pytestmark = pytest.mark.postgresql


def restore_backup(backup, *, original, target):
    """Run the steps in docs/deployment.md, up to `tokendeck serve`."""
    page = (PROJECT_ROOT / "docs/deployment.md").read_text()
    database = "PostgreSQL" if target.database_url else "SQLite"
    steps = re.search(rf"To restore {database}.*?\n\n(.*?)\n\n", page, re.DOTALL)[1]
    for file in [backup, *original.data_directory.glob("*.key")]:
        shutil.copy(file, target.directory)
    for key in (secret_keys.SECRET_KEY_SOURCE, secret_keys.ENCRYPTION_KEY_SOURCE):
        target.environment[key.setting] = original.environment.get(key.setting, "")
    script = steps.partition("TOKENDECK_DATA_DIR=restored tokendeck serve")[0]
    environment = {**target.environment, "DATABASE_URL": target.direct_database_url}
    subprocess.run(["sh", "-ec", script], cwd=target.directory, env=environment, check=True)
    target.data_directory = target.directory / "restored"
    target.environment["TOKENDECK_DATA_DIR"] = "restored"


@pytest.mark.direct_connection
def test_backup_while_serving_restores_everything_except_credentials(install, sandbox, tmp_path):
    token = sandbox.add_token("checkout")
    install.connect_account(sandbox)
    server = install.start_server()
    requests.get(f"{server.gateway_url}/v1/api/workflows", headers=token.headers, timeout=30)
    wait_until(lambda: install.count_rows("traffic_request", "status = 200"))
    server.sign_in()
    install.run_command("recover", "admin@example.com")
    backup = tmp_path / "tokendeck.backup"

    install.run_command("backup", backup, DATABASE_URL=install.direct_database_url)

    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    [login] = install.execute_sql("SELECT access_token, refresh_token FROM connection_connection")
    assert not any(ciphertext[:60].encode() in backup.read_bytes() for ciphertext in login)
    assert install.execute_sql("SELECT state FROM connection_connection") == [("ok",)]

    with Installation(tmp_path / "restored") as restored:
        restore_backup(backup, original=install, target=restored)
        status = restored.get_status()
        assert status["connection"] == "needs_reconnect"
        assert [row["name"] for row in status["tokens"]] == ["checkout"]
        assert restored.count_rows("traffic_request") == restored.count_rows("people_user") == 1
        for table in ["django_session", "people_link", "storage_lease"]:
            assert install.count_rows(table) > restored.count_rows(table) == 0, table

        restored.connect_account(sandbox)
        assert (
            restored.count_rows("connection_connection", "state = 'ok' AND timed_steps_paused") == 1
        )


def test_backup_rejects_existing_file_and_missing_directory(admin, tmp_path):
    (tmp_path / "existing").write_text("original content")

    with pytest.raises(BackupExistsError):
        call_command("backup", tmp_path / "existing")
    with pytest.raises(BackupWriteError, match="No such file"):
        call_command("backup", tmp_path / "absent" / "copy")
    assert (tmp_path / "existing").read_text() == "original content"


def test_backup_rejects_unused_database(database, tmp_path):
    with pytest.raises(NothingToBackUpError, match="check TOKENDECK_DATA_DIR"):
        call_command("backup", tmp_path / "copy")


def test_dumpdata_excludes_nodaro_credentials(connected, capsys):
    call_command("dumpdata")

    dump, stored = capsys.readouterr().out, Connection.objects.get()
    assert connected.email in dump
    assert stored.access_token not in dump
    assert stored.refresh_token not in dump
