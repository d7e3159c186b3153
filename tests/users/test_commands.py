import io
import os
import pty
import re
import subprocess

import pytest
from django.core.management import call_command

from dashboard.audit.models import AuditEntry
from dashboard.core.errors import TokendeckError
from dashboard.users.errors import UserNotFoundError
from dashboard.users.sign_in_links import get_valid_link
from tests.fixtures.users import PASSWORD, is_signed_in, sign_in

ADDUSER_ARGS = ["adduser", " Admin@Example.com", "--role", "admin", "--password-stdin"]


def test_adduser_rejects_weak_password_and_duplicate_email(install):
    assert "too short" in install.run_failing_command(*ADDUSER_ARGS, stdin="short\n")
    assert (
        install.run_command(*ADDUSER_ARGS, stdin=f"{PASSWORD}\r\n")
        == "Added admin@example.com as admin.\n"
    )
    assert (
        install.run_failing_command(*ADDUSER_ARGS, stdin=PASSWORD)
        == "admin@example.com has already been added."
    )
    assert install.execute_sql("SELECT actor_kind, action FROM audit_entry") == [
        ("command", "person.add")
    ]


def test_adduser_strips_bom_and_crlf_from_stdin_password(database, client, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"\ufeff{PASSWORD}\r\n"))

    call_command(*ADDUSER_ARGS)

    sign_in(client, "admin@example.com")
    assert is_signed_in(client)


def test_adduser_without_tty_suggests_password_stdin(database, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(PASSWORD))

    with pytest.raises(TokendeckError, match="use --password-stdin"):
        call_command(*ADDUSER_ARGS[:-1])


@pytest.mark.parametrize(
    ("confirmation", "expected_output"),
    [(f"{PASSWORD}\n", "Added admin@"), ("other\n", "do not match"), ("\x04", "The input ended")],
    ids=["matching", "mismatched", "Ctrl-D"],
)
def test_adduser_on_tty_confirms_password_without_echo(install, confirmation, expected_output):
    master_fd, slave_fd = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave_fd)
    output = ""
    with subprocess.Popen(
        [*install.command, *ADDUSER_ARGS[:-1]],
        env=install.environment,
        start_new_session=True,
        **streams,
    ):
        os.close(slave_fd)
        for prompt, user_input in [
            ("Password: ", f"{PASSWORD}\n"),
            ("Confirm password: ", confirmation),
            (expected_output, ""),
        ]:
            while prompt not in output:
                output += os.read(master_fd, 1000).decode()
            os.write(master_fd, user_input.encode())
    os.close(master_fd)

    assert PASSWORD not in output
    assert install.count_rows("people_user") == expected_output.startswith("Added")


def test_recover_prints_link_for_user(admin, settings, capsys):
    settings.PUBLIC_URL = "https://tokendeck.example.com"

    call_command("recover", "ADMIN@example.com")

    link_match = re.search(r"https://tokendeck.example.com/welcome/#(.+)", capsys.readouterr().out)
    assert get_valid_link(link_match[1]).user == admin
    assert AuditEntry.objects.get().actor_kind == "command"


def test_recover_rejects_unknown_email(admin):
    with pytest.raises(UserNotFoundError):
        call_command("recover", "unknown@example.com")
