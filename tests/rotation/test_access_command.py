import subprocess

import pytest

from dashboard.cli.errors import UsageError
from dashboard.rotation.persistent_access import errors
from dashboard.rotation.persistent_access.queries import list_unreviewed_leaks


def test_rotate_leaked_lists_access_and_stores_no_secret(install, sandbox):
    sandbox.add_token("checkout")
    endpoint = sandbox.add_webhook_endpoint("https://hooks.example.test/planted-path")
    trigger = sandbox.add_webhook()
    install.connect_account(sandbox)
    keys = [f"webhook:{endpoint.id}", f"trigger:{trigger.id}"]

    def run_rotate(*arguments):
        return subprocess.run(
            [*install.command, "rotate", "checkout", *arguments],
            env=install.environment,
            cwd=install.directory,
            capture_output=True,
            text=True,
            check=True,
        )

    leaked, removed = run_rotate("--leaked"), run_rotate("--remove-access", *keys)

    assert leaked.stdout.split() == [token.secret for token in sandbox.tokens.values()]
    assert f"{keys[0]}  https://hooks.example.test · " in leaked.stderr
    assert "could have read its secret URL" in leaked.stderr
    assert "The leak stays open" in leaked.stderr
    assert (removed.stdout, removed.stderr) == ("", "".join(f"{key}  Removed.\n" for key in keys))
    assert not sandbox.triggers
    assert not sandbox.webhook_endpoints
    files = [path.read_bytes() for path in install.data_directory.rglob("*") if path.is_file()]
    assert any(endpoint.id.encode() in content for content in files)
    for content in [*files, leaked.stderr.encode()]:
        assert b"planted-path" not in content
        assert trigger.secret.encode() not in content


def test_rotate_access_options_fail_until_confirmed(planted_access, leak, connected, run_command):
    connected.faults.return_error("*", "/v1/webhook-endpoints*")

    assert run_command("rotate", "checkout", "--list-access") == ""
    with pytest.raises(errors.AccessNotRemovedError, match="removed: 1"):
        run_command("rotate", "checkout", "--remove-access", *planted_access.keys)
    with pytest.raises(errors.UncheckedAccessError):
        run_command("rotate", "checkout", "--review-access")
    assert list(list_unreviewed_leaks()) == [leak]

    assert run_command("rotate", "checkout", "--review-access", "--accept-unchecked") == ""
    assert not list_unreviewed_leaks()


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--list-access", errors.NoLeakReportedError), ("--accept-unchecked", UsageError)],
)
def test_rotate_access_option_without_leak_changes_nothing(
    connected, token, run_command, option, expected
):
    with pytest.raises(expected):
        run_command("rotate", "checkout", option)

    assert len(connected.tokens) == 1
