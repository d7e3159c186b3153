"""Populate an installation of this version, and archive its data directory for upgrade tests.

    python -m tests.releases.make

Run it once for each release that changes the storage format, and never replace an earlier archive.
The archived keys protect only sample data.
"""

import json
import shutil
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import requests

from dashboard.demo.sandbox.server import Sandbox
from tests.installation import Installation
from tests.waiting import wait_until

PASSWORD = "correct horse battery staple"
TOTP_SECRET = "JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXP"
DESTINATION = "json://127.0.0.1:9/alerts"
NOTE = "Handed over: 결제 팀, integração"

ADD_DESTINATION_SCRIPT = f"""
from dashboard.alerts.services import add_destination
from dashboard.audit.actors import Actor

add_destination(actor=Actor.from_os_user(), name="On call", address={DESTINATION!r})
"""
ADD_TOTP_AND_NOTE_SCRIPT = f"""
from allauth.mfa.totp.internal.auth import TOTP
from dashboard.audit.actors import Actor
from dashboard.incidents.models import Incident
from dashboard.incidents.services import add_note
from dashboard.users.models import User

admin = User.objects.get(email="admin@example.com")
TOTP.activate(admin, {TOTP_SECRET!r})
add_note(actor=Actor.from_user(admin), incident=Incident.objects.get(), text={NOTE!r})
"""


def populate_installation(install, sandbox):
    """Leave an open rotation, an open incident, an undelivered alert and an uningested batch.

    Return the secret of the rotation's new token.
    """
    checkout = sandbox.add_token("checkout", rate_limit=5)
    sandbox.add_run(sandbox.add_token("relatórios"), sandbox.workflows[0], at=time.time() - 3600)
    sandbox.add_invitations(sandbox.add_organization("Acme"), 3)
    for role in ("admin", "support"):
        arguments = [f"{role}@example.com", "--role", role, "--password-stdin"]
        install.run_command("adduser", *arguments, stdin=PASSWORD)
    install.connect_account(sandbox)

    def start_run(server):
        body = {"workflowId": sandbox.workflows[0].id}
        url = f"{server.gateway_url}/v1/api/run"
        requests.post(url, json=body, headers=checkout.headers, timeout=30)
        time.sleep(1)

    install.run_command("shell", "--command", ADD_DESTINATION_SCRIPT)
    install.run_failing_command("limit", "checkout", 500)
    server = install.start_server()
    wait_until(
        lambda: start_run(server) or install.count_rows("incidents_incident"), timeout_seconds=300
    )
    server.stop()

    install.run_command("shell", "--command", ADD_TOTP_AND_NOTE_SCRIPT)
    install.run_command("smooth", "relatórios", 50)
    install.run_command("limit", "checkout", 60, "--minutes", 60, "--reason", "A sale")
    secret = install.run_command("rotate", "checkout").strip()
    gateway = install.start_server("--only", "gateway")  # No job runs to ingest its batch.
    start_run(gateway)
    gateway.stop()
    return secret


def archive_data_directory(install, sandbox, secret, output_directory):
    output_directory.mkdir()
    install.execute_sql(f"VACUUM INTO '{output_directory / 'tokendeck.sqlite3'}'")
    for key in install.data_directory.glob("*.key"):
        shutil.copy(key, output_directory)
    [(token_id,)] = install.execute_sql("SELECT max(id) FROM tokens_token")
    token_fields = ("id", "name", "secret", "rate_limit")
    facts = {
        "secret": secret,
        "token": token_id,
        "account_id": sandbox.user.id,
        "tokens": [
            {name: getattr(token, name) for name in token_fields}
            for token in sandbox.tokens.values()
        ],
    }
    (output_directory / "facts.json").write_text(json.dumps(facts))
    shutil.make_archive(Path(__file__).parent / version("tokendeck"), "zip", output_directory)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        Sandbox() as sandbox,
        Installation(Path(scratch), postgresql=False) as install,
    ):
        install.environment["LOGNAME"] = "tokendeck"  # The audit log names who ran a command.
        secret = populate_installation(install, sandbox)
        archive_data_directory(install, sandbox, secret, Path(scratch) / "archive")
