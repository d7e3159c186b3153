"""Upgrades from the data directory of each release. `make.py` adds an archive."""

import json
import shutil
from pathlib import Path

import pytest

from tests.releases.make import DESTINATION, NOTE, PASSWORD, TOTP_SECRET

RELEASES = sorted(Path(__file__).parent.glob("*.zip"))

VERIFICATION_SCRIPT = """
import json, sys
from allauth.mfa.models import Authenticator
from allauth.mfa.utils import decrypt
from django.apps import apps
from django.test import Client
from dashboard.account.models import Connection
from dashboard.alerts.models import Destination
from dashboard.users.models import User
from dashboard.core.fingerprints import load_fingerprint_function
from dashboard.tokens.models import Credential

for model in apps.get_models():
    list(model._default_manager.all())
admin = User.objects.get(email="admin@example.com")
browser = Client(headers={"Host": "localhost"})
parameters = json.load(sys.stdin)
password = admin.check_password(parameters["password"])  # May renew its hash, which ends sessions.
browser.force_login(admin)
fingerprint = load_fingerprint_function()(parameters["secret"].encode())
print(json.dumps({
    "password": password,
    "totp": decrypt(Authenticator.objects.get(type="totp").data["secret"]),
    "login": bool(Connection.objects.get().refresh_token),
    "destination": Destination.objects.get().address,
    "token": Credential.objects.get(pk=fingerprint).token_id,
    "pages": {path: browser.get(path).text for path in parameters["pages"]},
}))
"""
RESUME_JOBS_SCRIPT = """
import sys
from datetime import timedelta
import time_machine
from dashboard.alerts.models import Destination
from dashboard.alerts.outbox import deliver_alerts
from dashboard.incidents.detection import detect_incidents
from dashboard.incidents.models import Incident
from dashboard.traffic.ingest.batches import ingest_pending_batches

Destination.objects.update(address=sys.stdin.read())
with time_machine.travel(Incident.objects.get().last_at + timedelta(hours=2)):
    ingest_pending_batches()
    detect_incidents()
    deliver_alerts()
"""
EXPECTED_TEXT_BY_PATH = {
    "/": "relatórios",
    "/tokens/3/": "checkout",
    "/rotations/1/": "checkout",
    "/incidents/1/": NOTE,
    "/audit/": "A sale",
}


def count_rows_by_table(install):
    tables = install.execute_sql("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {table: install.count_rows(table) for (table,) in tables}


def test_release_archives_exist():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_upgrade_preserves_released_data(empty_install, release):
    install = empty_install
    shutil.unpack_archive(release, install.data_directory)
    facts = json.loads((install.data_directory / "facts.json").read_text())
    stored = count_rows_by_table(install)

    install.start_server("--only", "gateway").stop()  # Migrates, and runs no job that prunes.

    upgraded = count_rows_by_table(install)
    assert [table for table, rows in stored.items() if upgraded.get(table, 0) < rows] == []
    assert stored["traffic_batch"]
    log = install.run_command("requests").splitlines()[1:]
    assert len(log) == stored["traffic_request"] + 1

    parameters = json.dumps(
        {"password": PASSWORD, "secret": facts["secret"], "pages": list(EXPECTED_TEXT_BY_PATH)}
    )
    result = json.loads(
        install.run_command("shell", "--no-imports", "-c", VERIFICATION_SCRIPT, stdin=parameters)
    )
    pages = result.pop("pages")
    assert [path for path, text in EXPECTED_TEXT_BY_PATH.items() if text not in pages[path]] == []
    assert result == {
        "password": True,
        "totp": TOTP_SECRET,
        "login": True,
        "destination": DESTINATION,
        "token": facts["token"],
    }


def test_upgrade_resumes_work_in_progress(empty_install, sandbox, webhook_server):
    install = empty_install
    shutil.unpack_archive(Path(__file__).parent / "0.2.0.zip", install.data_directory)
    facts = json.loads((install.data_directory / "facts.json").read_text())
    sandbox.user.id = facts["account_id"]
    old_token, _, new_token = [sandbox.add_token(**token) for token in facts["tokens"]]
    stored = count_rows_by_table(install)
    assert install.count_rows("rotation_rotation", "ended_at IS NULL") == 1
    assert install.count_rows("incidents_incident", "closed_at IS NULL") == 1
    assert install.count_rows("incidents_delivery", "sent_at IS NULL") == 1
    assert stored["traffic_batch"] == 1

    install.start_server("--only", "gateway").stop()
    install.run_command("shell", "-c", RESUME_JOBS_SCRIPT, stdin=f"{webhook_server.url}/hook")
    login = ["--email", sandbox.email, "--password-stdin", "--yes"]
    install.run_command("connect", sandbox.url, *login, stdin=sandbox.password)
    install.run_command("rotate", "checkout", "--finish", "--force")

    assert install.count_rows("traffic_batch") == 0
    assert install.count_rows("traffic_request") == stored["traffic_request"] + 1
    assert install.count_rows("incidents_incident", "closed_at IS NOT NULL") == 1
    opened_title, closed_title = webhook_server.titles
    assert opened_title.startswith("Incident 1 opened")
    assert closed_title.startswith("Incident 1 ")
    assert install.count_rows("rotation_rotation", "ended_at IS NOT NULL") == 1
    assert old_token.id not in sandbox.tokens
    assert new_token.is_active
