"""One-line error messages of commands."""

import pytest
from django.core.management import call_command

from dashboard.cli.errors import UsageError


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["limit", "checkout"], "required: N"),
        (["serve", "--port", "99999"], "--port: must be an integer"),
        (["adduser", "admin@example.com", "--role", "owner"], "choose from"),
        (["status", "--jsno"], "--jsno"),
    ],
)
def test_usage_error_names_argument_and_help(arguments, cause):
    with pytest.raises(UsageError, match=f"{cause}.*; see `tokendeck {arguments[0]} --help`"):
        call_command(*arguments)


def test_unknown_command_lists_valid_commands(install):
    message = install.run_failing_command("srve")

    assert message.startswith("'srve' is not a command")
    assert "serve" in message


def test_invalid_database_file_reports_cause(install):
    (install.data_directory / "tokendeck.sqlite3").write_text("-- PostgreSQL database dump\n" * 100)

    assert (
        install.run_failing_command("status")
        == "The database cannot be used: file is not a database."
    )


def test_non_utf8_argument_reports_cause(install):
    latin_1 = "café".encode("latin-1").decode(errors="surrogateescape")

    assert (
        install.run_failing_command("requests", "--client", latin_1)
        == "The input is not UTF-8 text."
    )
