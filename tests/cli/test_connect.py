import io
import re

import pytest
from django.core.management import call_command

from dashboard.account.models import Connection
from dashboard.cli.management.commands.connect import (
    ConnectCancelledError,
    PasswordOptionUnsupportedError,
    SupabaseOptionsRequiredError,
    YesOptionRequiredError,
)


class FakeTerminalInput(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run_connect(database, monkeypatch):
    def run_command(*arguments, stdin):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin) if isinstance(stdin, str) else stdin)
        call_command("connect", *arguments)
        return Connection.get_current()

    return run_command


def build_password_options(sandbox):
    return ["--email", sandbox.email, "--password-stdin"]


def test_connect_with_password_syncs_tokens_on_empty_install(empty_install, sandbox):
    sandbox.add_token("checkout")
    output = empty_install.run_command(
        "connect", sandbox.url, *build_password_options(sandbox), stdin=f"{sandbox.password}\r\n"
    )
    assert output == f"Connected to {sandbox.url} as {sandbox.email}.\n"
    assert empty_install.execute_sql("SELECT name FROM tokens_token") == [("checkout",)]


def test_connect_with_google_prints_link_and_reads_callback_url(
    run_connect, sandbox, follow_google_sign_in, capsys
):
    class CallbackUrlInput:
        def readline(self):
            return follow_google_sign_in(re.search(r"http\S+", capsys.readouterr().err)[0]) + "\n"

    assert run_connect(sandbox.url, "--google", stdin=CallbackUrlInput()).state == "ok"


def test_connect_reads_cookie_from_stdin(run_connect, sandbox):
    chunks = sandbox.logins.create_cookies(sandbox.user, chunk_size=300).values()
    assert run_connect(sandbox.url, "--cookie-stdin", stdin="\n".join(chunks)).state == "ok"


def test_connect_does_not_send_password_when_unsupported(run_connect, sandbox):
    sandbox.password_sign_in = False
    with pytest.raises(PasswordOptionUnsupportedError, match="use --google"):
        run_connect(sandbox.url, *build_password_options(sandbox), stdin=sandbox.password)
    assert sandbox.find_calls("POST", "*") == []


def test_connect_requires_supabase_options_when_discovery_fails(run_connect, sandbox):
    sandbox.config_js = ""
    arguments = [sandbox.url, *build_password_options(sandbox)]
    with pytest.raises(SupabaseOptionsRequiredError, match="add --supabase-url and --supabase-key"):
        run_connect(*arguments, stdin=sandbox.password)

    arguments += ["--supabase-url", sandbox.supabase_url, "--supabase-key", sandbox.anon_key]
    assert run_connect(*arguments, stdin=sandbox.password).state == "ok"


def test_connect_requires_confirmation_for_changed_url(run_connect, connected):
    new_url = f"http://localhost:{connected.port}"
    arguments = [new_url, *build_password_options(connected)]
    with pytest.raises(YesOptionRequiredError, match=f"Add --yes .*{new_url}"):
        run_connect(*arguments, stdin=connected.password)
    with pytest.raises(ConnectCancelledError):
        run_connect(*arguments, stdin=FakeTerminalInput("\n"))
    assert Connection.get_current().api_url == connected.url

    assert (
        run_connect(*arguments, stdin=FakeTerminalInput(f"y\n{connected.password}\n")).api_url
        == new_url
    )
    connection = run_connect(
        connected.url, *build_password_options(connected), "--yes", stdin=connected.password
    )
    assert connection.api_url == connected.url
